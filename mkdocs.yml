# `mkdocs build --strict` writes the site to site/, and `mkdocs serve` shows it. Both need the extra `docs`.
site_name: Shardmill
site_description: Validated, globally shuffled, reproducible TFRecord shards from text, tables and images

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - recipes.md
      - python.md
      - comparison.md
  - Your data: [tables.md, events.md, text.md, images.md, audio.md, splits.md]
  - Running it: [nightly.md, clusters.md, dataflow.md, reader.md, training.md, serving.md]
  - Reference: [config.md, sources.md, commands.md, api.md, porting.md, performance.md, CHANGELOG.md]
  - For contributors:
      - CONTRIBUTING.md
      - contributing/architecture.md
      - contributing/methods.md
      - contributing/format.md
      - contributing/glossary.md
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
