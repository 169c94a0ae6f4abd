"""Pascal VOC: an XML file for each image."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from shardmill.sources.base import File
from shardmill.sources.detection.base import Annotated, BadAnnotation, stated_size, to_number
from shardmill.sources.detection.paired import NO_IMAGE, Pair, PairedFormat
from shardmill.spec.limits import Limits
from shardmill.spec.sources import VocSource
from shardmill.storage.globbing import Walker

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_MOST_ELEMENTS = 200_000
_DIFFICULT = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}


def _parse_xml(data: bytes, limits: Limits) -> Element:
    """Parses a file, and refuses any entity but XML's own. An element's one attribute is its `line`."""
    parser, builder = expat.ParserCreate(), TreeBuilder()
    elements = depth = 0

    def refuse_entity(name: str, *_: object) -> NoReturn:
        remedy = "Write out the text that it stands for."
        raise BadAnnotation("has an XML entity, and those are not read", name, parser.CurrentLineNumber, remedy)

    def start(tag: str, _: object) -> None:
        nonlocal elements, depth
        elements, depth = elements + 1, depth + 1
        if elements > _MOST_ELEMENTS:
            raise BadAnnotation(f"has over {_MOST_ELEMENTS:,} XML elements", line=parser.CurrentLineNumber)
        if depth > limits.nesting:
            raise BadAnnotation(f"is nested too deep: {limits.exceeded('nesting')}", line=parser.CurrentLineNumber)
        builder.start(tag, {"line": str(parser.CurrentLineNumber)})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    parser.StartElementHandler, parser.EndElementHandler, parser.buffer_text = start, end, True
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        remedy = "Correct the line, and save the file as UTF-8."
        raise BadAnnotation("is not valid XML", str(error), error.lineno, remedy) from None
    except (LookupError, ValueError) as error:
        raise BadAnnotation("is in an encoding that is not read", str(error), 1, "Save it as UTF-8.") from None
    return builder.close()


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _read_object(element: Element, first_pixel: int) -> dict[str, object]:
    """Reads an object's own children, and not those of its `part`s, such as a person's head and hands."""
    line, name, difficult = int(element.attrib["line"]), _text(element, "name"), _text(element, "difficult")
    if not name:
        raise BadAnnotation("has an object with no <name>", line=line)
    if len(element.findall("bndbox")) != 1:
        raise BadAnnotation("has an object with no <bndbox>, or with several", name, line)
    if difficult.lower() not in _DIFFICULT:
        raise BadAnnotation("has an object whose <difficult> is not 0 or 1", difficult, line)
    box = []
    for corner in _CORNERS:
        written = _text(element, f"bndbox/{corner}")
        if (number := to_number(written)) is None:
            raise BadAnnotation(f"has an object whose <{corner}> is not a number", written, line)
        box.append(number - first_pixel if corner.endswith("min") else number)  # The last pixel is in the box.
    return {"boxes": box, "classes": name, "difficult": _DIFFICULT[difficult.lower()]}


def _choose_image(file: File, images: Sequence[File], stated: str) -> str:
    """Prefers the image that has the file's own name, since renaming a pair leaves <filename> as it was."""
    if len(images) == 1:
        return images[0].relative_path
    name = stated.replace("\\", "/").rpartition("/")[2]
    if not name and not images:
        raise BadAnnotation(NO_IMAGE.text, remedy=NO_IMAGE.remedy)
    path = os.path.join(os.path.dirname(file.relative_path), name)
    if images and all(image.relative_path != path for image in images):
        raise BadAnnotation("has several images of the same name, and its <filename> is none of them", stated)
    return path


class VocFormat(PairedFormat[VocSource]):
    extensions = (".xml",)

    def choose(self, pairs: dict[str, Pair], walker: Walker) -> dict[str, Pair]:
        if all(pair.images for pair in pairs.values()):  # Otherwise a <filename> may name any of them.
            walker.skipped.update(file.path for pair in pairs.values() if not pair.annotations for file in pair.images)
        return {name: pair for name, pair in pairs.items() if pair.annotations}

    def rows_of(self, pair: Pair) -> Iterator[Annotated]:
        for file in pair.annotations:
            row = Annotated(file.path)
            try:
                root = _parse_xml(self.read_annotations(file), self.limits)
                if root.tag != "annotation":
                    raise BadAnnotation("is not a VOC <annotation>", f"<{root.tag}>", int(root.attrib["line"]))
                row.image = _choose_image(file, pair.images, _text(root, "filename"))
                row.size = stated_size(_text(root, "size/width"), _text(root, "size/height"))
                for element in root.iter("object"):
                    for name, value in _read_object(element, self.source.first_pixel).items():
                        row.cells.setdefault(name, []).append(value)
            except BadAnnotation as error:
                row.fault, row.line = error.reason, error.line
            yield row
