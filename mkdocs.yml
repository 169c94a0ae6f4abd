# `mkdocs build --strict` writes the site to site/, and `mkdocs serve` shows it. Both need the extra `docs`.
site_name: Shardmill
site_description: Validated, globally shuffled, reproducible TFRecord shards from text, tables and images

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Recipes: recipes.md
      - When to choose it: comparison.md
  - Preparing data:
      - Config: config.md
      - Source formats: sources.md
      - Archives: archives.md
      - Detection sets: detection.md
      - Data in Python: python.md
      - Choosing rows: choosing.md
      - Events: events.md
      - Fitted features: fitting.md
      - Audio: audio.md
      - Text and tokens: text.md
  - Training and serving:
      - Reading a dataset: reader.md
      - Views: views.md
      - Images: images.md
      - Frameworks and devices: training.md
      - Tracing a record: lineage.md
      - Serving: serving.md
      - Porting from TensorFlow: porting.md
  - Running in production:
      - Nightly jobs: nightly.md
      - Buckets: buckets.md
      - Dataflow: dataflow.md
      - Clusters: clusters.md
      - Performance: performance.md
  - Reference:
      - Commands: commands.md
      - Python API:
          - api/index.md
          - Building: api/building.md
          - Opening data: api/opening.md
          - Dataset: api/dataset.md
          - Iterators: api/iterators.md
          - Parsing and decoding: api/parsing.md
          - Serving: api/serving.md
          - Beam transforms: api/beam.md
          - Queues: api/queues.md
          - Errors: api/errors.md
      - File format: format.md
      - Glossary: glossary.md
      - Changelog: CHANGELOG.md
  - Internals:
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md

theme:
  name: material
  font: false  # The theme's fonts would come from another host.
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, search.highlight]

extra_css: [site.css]
hooks: [scripts/site_hook.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, shardmill]
exclude_docs: examples/*.py  # The hook shows each as a page.
not_in_nav: files/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search:
      separator: '[\s\-.,:=()\[\]{}"/]+'  # So that `shardmill.load(path)` is found by `load`.
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            heading_level: 3
            line_length: 80
            members: false  # A page names each member, so that it can group them.
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false
