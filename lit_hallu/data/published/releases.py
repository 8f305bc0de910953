"""Files from the benchmarks' own releases, pinned by commit and checksum. They are read as data, and never run."""

import ast
from dataclasses import dataclass
from pathlib import Path

from lit_hallu.data.download import download
from lit_hallu.errors import UserError
from lit_hallu.files import read_text

GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Release:
    repository: str
    commit: str
    file: str
    sha256: str | None = None

    def fetch(self, cache: Path, local: str | Path | None = None) -> Path:
        """The user's own copy `local`, if one is given, or else the downloaded file."""
        if local:
            return Path(local).expanduser()
        path = cache / "downloads" / self.commit[:12] / Path(self.file).name
        return download(f"{GITHUB}/{self.repository}/{self.commit}/{self.file}", path, self.sha256)

    def find(self, cache: Path, folder: str | Path | None) -> Path:
        """The file in the user's copy of the repository, or of one of its folders. Without one, it is downloaded."""
        if not folder:
            return self.fetch(cache)
        parts = Path(self.file).parts
        paths = (Path(folder).expanduser().joinpath(*parts[start:]) for start in range(len(parts)))
        if path := next((path for path in paths if path.is_file()), None):
            return path
        raise UserError(f"{folder} holds no {parts[-1]}. It must be a folder with the files of {self.repository}.")


CHAIR_WORDS = Release(
    "LisaAnne/Hallucination",
    "6e4d33c4bedf6dfcd24c61bf527f40714717be47",
    "data/synonyms.txt",
    "b685537b36fe21b791c87151b96a991ceb582edff19f3da204dcc7a7905502f2",
)
_RLHF_V = ("RLHF-V/RLHF-V", "8daac8a8f30df123818ae9d3a0e3f0018497714c")
HALBENCH_ITEMS = Release(*_RLHF_V, "eval/data/obj_halbench_300_with_image.jsonl")
HALBENCH_WORDS = Release(
    *_RLHF_V, "eval/data/synonyms_refine.txt", "681041d2958d7871ed6fa69c3108f34aa6a0a354eb53ed4c5a425e65f86bc72a"
)
MMHAL_PROMPT = Release(
    "llava-rlhf/LLaVA-RLHF",
    "830a083fd83e607da3c35f2e6aef833523c1e722",
    "Eval/eval_gpt_mmhal.py",
    "5ba718be65d03cb9e80321ad9eb08b37a0eb0040372e1fa20f78eaf525fe8f7c",
)
LLAVA_RULES = Release(
    "haotian-liu/LLaVA",
    "c121f0432da27facab705978f83c4ada465e46fd",
    "llava/eval/table/rule.json",
    "dd7345a44ce9f7a24e51a30ee030cdab32346f9d08e3359c80545ff1312b1e07",
)
_ROPE = ("sled-group/moh", "9483f2e4a69a90aee339b2305c1f5866daeba1a0")
ROPE_CLASSES = Release(*_ROPE, "constant.py", "c357e9b5ae36dfde51cc1acf25bf6dbdaa7d45683d795ba98e7d1de6badc3b71")
ROPE_PROMPTS = Release(*_ROPE, "evaluation.py", "0e9029b2d19fd1b7d731ec4c9d0c2da4e4ddf161fd9cb425367269e9635c6922")
POPE_EDITIONS = {
    "official": "3df3ba1b110ecce25696989577fad583b67d4239",
    "older": "e3e39262c85a6a83f26cf5094022a782cb0df58d",
}
_AMBER = ("junyangwang0410/AMBER", "534babf6bbfcce2e735c26289dedfb21cef3c939")
AMBER_QUERIES = Release(
    *_AMBER, "data/query/query_all.json", "127680ae61f7d4a92d2f7f07a8deaec07f0689b194d2c7c0f41ead7bd2c5bcf5"
)
AMBER_ANNOTATIONS = Release(
    *_AMBER, "data/annotations.json", "db22a436c4836fbb295e60b4e80d519573077579fb7032f01b193c1bd022b797"
)
AMBER_NAMES = Release(*_AMBER, "data/relation.json", "c4c1491e9bbc3209abc1888c12a1bf8413bdbab8a0d8be04b990a2e7680cf23e")
AMBER_SAFE_WORDS = Release(
    *_AMBER, "data/safe_words.txt", "f92cf1123f4578a2630832fac3e6ac4de36212ea55859d3bed4fd233723f4043"
)
REPOPE_LABELS = {
    sampler: Release(
        "YanNeu/RePOPE", "bcf22e5690d587cce34e1728af3efdcfaf747d29", f"annotations/coco_repope_{sampler}.json", sha256
    )
    for sampler, sha256 in {
        "random": "f464fcaf60b24ce2f280cf33f122e000dbdd35c8e88f77c4141c9c2cba864611",
        "popular": "57832b055bae5fd6176278a4f104c98ddd84811f7d26dfcb93d481f6c9da09a5",
        "adversarial": "8c346dbb060bf422ff92e769fa68e5ab3e8a777cb28a26e973387441e05c9ccf",
    }.items()
}
_HALLUSION = ("tianyi-lab/HallusionBench", "744007c232c292942c7f80eb61edb2465482da31")
HALLUSION_QUESTIONS = Release(
    *_HALLUSION, "HallusionBench.json", "ca6e0fb677dd56e5fb0e2700d06c58d01f8a6ae66e0f1773b2ac48c0a095d051"
)
HALLUSION_PROMPT = Release(*_HALLUSION, "utils.py", "535734ad70c8ea14253131ea59e4d2df6af4fae5341f044d226a8e78eaeb9c30")


def syntax_of(path: Path) -> ast.Module:
    try:
        return ast.parse(read_text(path))
    except SyntaxError as error:
        raise UserError(f"{path} is not Python: {error}.") from None


def constant_in(path: Path, name: str) -> object:
    """The literal that a Python file assigns to `name`."""
    for node in syntax_of(path).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return ast.literal_eval(node.value)
    raise UserError(f"{path} does not define {name}.")
