"""The spec: what to train, with which optimizers, and how to search.

`theotune_spaces.resolve` turns what a person wrote into these models. Dumped as JSON, a `Spec` is
strict JSON (an infinite parameter is the text "inf") and resolves to itself.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from theotune_spaces import limits

INFINITY = "inf"

Value = bool | int | float | str | list[int | float] | None
Params = dict[str, Value]
"""One setting: a value for each parameter that the spec names for an optimizer."""


def _printable(text: str) -> str:
    if any(ord(c) < 32 or 127 <= ord(c) < 160 or 0xD800 <= ord(c) < 0xE000 for c in text):
        raise ValueError("must not hold line breaks or control characters")
    return text


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


Text = Annotated[str, Field(min_length=1, max_length=limits.TEXT_CHARACTERS), AfterValidator(_printable)]
Count = Annotated[int, BeforeValidator(_not_a_flag)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]
AnyCase = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)


class Training(Section):
    """Options that the task fixes for all optimizers, and that each optimizer may set or search."""

    weight_decay: Number = Field(0.0, ge=0)
    clip: Annotated[Number, Field(gt=0)] | None = Field(None, description="Largest gradient norm.")
    schedule: Annotated[Literal["constant", "step", "cosine", "plateau"], AnyCase] = "constant"
    decay_at: Number = Field(0.75, gt=0, lt=1, description="Share of the epochs before `step` drops.")
    decay_factor: Number = Field(0.1, gt=0, lt=1, description="The drop of `step` and `plateau`.")
    averaging: Annotated[Literal["none", "patience", "nonmonotone"], AnyCase] = Field(
        "none", description="What starts the running mean: TheoPouLa's trigger or NT-ASGD's."
    )
    patience: Count = Field(5, ge=1, le=limits.EPOCHS, description="Epochs, for `plateau` and averaging.")


class TaskSpec(Training):
    name: Text
    epochs: Count = Field(30, ge=1, le=limits.EPOCHS)
    batch_size: Count = Field(32, ge=1, le=2**20)
    protocol: Annotated[Literal["holdout", "paper"], AnyCase] = Field(
        "holdout", description="`paper` trains on all of CIFAR and selects on its test set."
    )
    precision: Annotated[Literal["auto", "float32", "bfloat16", "float64"], AnyCase] = Field(
        "auto", description="`auto` is bfloat16 autocast on a GPU that has it, else float32."
    )
    target: Number | None = Field(None, description="The validation score for 'epochs to target'.")


class Range(Section):
    min: Count | Number
    max: Count | Number
    log: bool = False
    integer: bool = False


Domain = Range | list[Value] | bool | int | float | str | None
"""A range, a set of choices, or one fixed value."""


class OptimizerSpec(BaseModel):
    """`use` names the implementation; every other key is a parameter and its domain."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)
    __pydantic_extra__: dict[str, Domain] = Field(init=False)

    use: str

    @property
    def space(self) -> dict[str, Domain]:
        return self.__pydantic_extra__


class Search(Section):
    sampler: Annotated[Literal["auto", "grid", "tpe", "random", "qmc", "gp"], AnyCase] = "auto"
    trials: Annotated[Count, Field(ge=1, le=limits.TRIALS)] | None = Field(
        None, description="Settings to try for each optimizer. Default: its whole grid, or 15."
    )
    pruner: Annotated[Literal["auto", "none", "asha", "hyperband"], AnyCase] = "auto"
    seeds: Count = Field(1, ge=1, le=limits.SEEDS)


class Confirm(Section):
    top: Count = Field(2, ge=0, le=100)
    seeds: Count = Field(5, ge=0, le=limits.SEEDS)


class Resources(Section):
    """What one pack of trials occupies, and how many packs may run at once."""

    gpus_per_trial: Literal["auto"] | Annotated[Number, Field(ge=0, le=1)] = "auto"
    cpus_per_trial: Count = Field(1, ge=1, le=1024)
    max_concurrent: Annotated[Count, Field(ge=1, le=10_000)] | None = None
    checkpoint_seconds: Number = Field(60.0, ge=1, le=86_400)
    hang_seconds: Literal["auto"] | Annotated[Number, Field(ge=1, le=10**7)] = Field(
        "auto", description="How long a step may take before its trial counts as hung."
    )


class Spec(Section):
    name: Text
    group: Text | None = Field(None, description="Experiments of one group form a table of tasks.")
    priority: Count = Field(0, ge=-100, le=100)
    seed: Count = Field(0, ge=0, le=2**30, description="The first search seed; it also seeds samplers.")
    reuse: bool = Field(True, description="False trains every trial afresh.")
    task: TaskSpec
    optimizers: dict[str, OptimizerSpec]
    search: Search = Field(default_factory=Search)
    confirm: Confirm = Field(default_factory=Confirm)
    resources: Resources = Field(default_factory=Resources)
    include: list[Text] = Field([], max_length=100, description="Globs of data files to upload with code.")
    requirements: list[Text] = Field([], max_length=100, description="Packages that your code needs.")

    @property
    def needs_code(self) -> bool:
        return is_own(self.task.name) or any(is_own(entry.use) for entry in self.optimizers.values())


def is_own(name: str) -> bool:
    """Whether a task or optimizer name is the user's own `module:attribute`."""
    return ":" in name
