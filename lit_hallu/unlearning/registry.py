"""What `method=` can name. Each has its defaults in recipes/method."""

from lit_hallu.unlearning.baselines.finetune import Full, Lora
from lit_hallu.unlearning.baselines.hadpo import HaDpo
from lit_hallu.unlearning.baselines.less_is_more import LessIsMore
from lit_hallu.unlearning.baselines.nullu import Nullu
from lit_hallu.unlearning.baselines.povid import Povid
from lit_hallu.unlearning.method import Method
from lit_hallu.unlearning.obliviate import ObliviateMethod
from lit_hallu.unlearning.tilt.method import Tilt

METHODS: dict[str, type[Method]] = {
    "obliviate": ObliviateMethod,
    "tilt": Tilt,
    "full": Full,
    "lora": Lora,
    "less_is_more": LessIsMore,
    "nullu": Nullu,
    "hadpo": HaDpo,
    "povid": Povid,
}
