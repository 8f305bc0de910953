"""A data set in COCO's layout, made of the photos inside scikit-image. Boxes and captions are model-labelled."""

from importlib.util import find_spec
from pathlib import Path

from PIL import Image

from lit_hallu.errors import UserError
from lit_hallu.files import read_json, write_bytes, write_json
from lit_hallu.objects.lexicon import builtin

CAVEAT = "This demo has nine photos with model-labelled objects. It is too small for conclusions."


def write(root: Path) -> Path:
    """Writes the demo's photos and annotations into `root`, and returns it."""
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise UserError("The demo's photos come with scikit-image: install lit-hallu's extra `demo`.")
    shipped = Path(package.origin).with_name("data")
    classes = list(builtin().classes)
    categories = [{"id": number, "name": name} for number, name in enumerate(classes)]
    for split, photos in read_json(Path(__file__).with_name("demo.json")).items():
        images, boxes, captions = [], [], []
        for photo in photos:
            name, number = photo["file"], photo["id"]
            write_bytes(root / split / name, (shipped / name).read_bytes())
            with Image.open(shipped / name) as image:
                images.append({"id": number, "file_name": name, "width": image.width, "height": image.height})
            for category, box in photo["boxes"].items():
                boxes.append({"image_id": number, "category_id": classes.index(category), "bbox": box})
            captions += [{"image_id": number, "caption": caption} for caption in photo["captions"]]
        instances = {"images": images, "annotations": boxes, "categories": categories}
        write_json(root / "annotations" / f"instances_{split}.json", instances)
        write_json(root / "annotations" / f"captions_{split}.json", {"images": images, "annotations": captions})
    return root
