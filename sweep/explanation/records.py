"""What `sweep explain` answers. Nodes are named as in the user's model."""

from pydantic import Field

from sweep.documents import Record

FORMAT = 1


class Node(Record):
    """One node of the model as given. A field that does not apply is null."""

    name: str
    op: str
    outputs: tuple[str, ...]
    on_target: bool | None = None
    """Null where it does not run at all, as when it is folded into a constant."""
    partition: int | None = None
    why: str | None = None
    """The provider's reason for leaving it to the CPU."""
    fix: tuple[str, ...] | None = None
    """Flags with which the compiler was seen to take it; empty if none was found."""
    runs_as: tuple[str, ...] = ()
    """The operators that do its work once the session has optimized the graph."""
    time_share: float | None = None
    """Nodes that are fused count under the one that does most of the work."""
    error: float | None = None
    """For a quantized layer, its part of the outputs' relative error; parts add in squares.
    Otherwise the relative error of its output, where that was looked at."""


class Share(Record):
    """The time of an operator, a module or a node."""

    name: str
    nodes: int = 1
    time_share: float
    delta_share: float | None = None
    """What a flag or a second model adds to it, as a share of the time before."""
    parts: dict[str, float] = Field(default_factory=dict)
    """The time shares of a module's largest operators, or of an operator's largest nodes."""


class Time(Record):
    profiled_ms: float
    """The sum over all nodes in a profiled run, which is slower than a plain one."""
    runs: int
    operators: tuple[Share, ...]
    modules: tuple[Share, ...]
    """By the path in the nodes' names, with `*` for a number. Empty where they have none."""


class Cause(Record):
    """Nodes that fall back to the CPU for one reason."""

    summary: str
    why: str
    """The provider's words for the first of them."""
    first: str
    """The node at which it starts."""
    operators: dict[str, int]
    cuts: int
    """The partitions that it would add if it were the only cause, counted on the graph."""
    fix: tuple[str, ...] = ()


class Fix(Record):
    """Flags that were put to the provider, on top of those that are explained."""

    flags: tuple[str, ...]
    partitions: int | None = None
    fallback_nodes: int | None = None
    helps: bool = False
    problem: str | None = None
    """Why it could not be built or compiled, or is wrong."""


class Stretch(Record):
    """Nodes that run one after another, on the target or off it."""

    on_target: bool
    nodes: int
    first: str


class Placing(Record):
    partitions: int
    on_target: int
    fallback_nodes: int
    """Of the optimized graph, without the Q and DQ nodes at its inputs and outputs."""
    stretches: tuple[Stretch, ...] = ()
    causes: tuple[Cause, ...] = ()
    fixes: tuple[Fix, ...] = ()
    """Each that helps includes the flags of the one that helped before it."""


class Divergence(Record):
    """The first node whose output parts from the reference."""

    name: str
    op: str
    outputs: tuple[str, ...]
    error: float | None
    """Null for another shape, a new NaN, or a session that fails."""
    error_before: float | None = None
    """The largest error just before it. Near `error`, the error grows by degrees."""
    tolerance: float
    description: str
    source: str
    """`optimizer`, `device`, `session`, `precision`, `flag` or `model` (the second one)."""
    culprits: tuple[str, ...] = ()
    cure: tuple[str, ...] = ()
    pattern: tuple[str, ...] = ()
    """The nodes of the smallest piece that was seen to show it."""
    sessions: int = 0
    """Those that the search for the node took."""
    files: tuple[str, ...] = ()


class Loss(Record):
    """What lowering one layer's precision costs."""

    name: str
    op: str
    loss_share: float
    """Of the outputs' squared error, measured with each layer alone lowered."""
    work_share: float


class Change(Record):
    before: tuple[str, ...]
    after: tuple[str, ...]
    before_ops: tuple[str, ...] = ()
    after_ops: tuple[str, ...] = ()
    same_kernels: bool = False
    """The files differ, but the sessions run the same operators for it."""
    delta_share: float | None = None
    """The time that it adds, as a share of the whole time before."""


class Comparison(Record):
    """The two sides of `changes` as wholes, each pair as before and after."""

    delta_share: float | None = None
    partitions: tuple[int, int] | None = None
    fallback_nodes: tuple[int, int] | None = None


class ComponentTime(Record):
    name: str
    calls: float
    """For the mean sample."""
    ms: float
    share: float
    """Of the whole job's time. What the shares leave over is the pipeline's own."""


class Explanation(Record):
    format: int = FORMAT
    model: str
    other: str | None = None
    components: tuple[ComponentTime, ...] = ()
    """Of a workload, the slowest first."""
    component: str | None = None
    """The one that all else is about, on a typical call."""
    target: str
    device: str = ""
    emulated: bool = False
    flags: tuple[str, ...] = ()
    baseline_flags: tuple[str, ...] = ()
    dims: dict[str, int]
    mapped_share: float | None = None
    """Of the profiled time, what could be traced to the model's own nodes."""
    nodes: tuple[Node, ...]
    time: Time | None = None
    placement: Placing | None = None
    output_error: float | None = None
    """Against the model as given, unoptimized on the CPU; null where nothing compares."""
    first_divergence: Divergence | None = None
    losses: tuple[Loss, ...] | None = None
    changes: tuple[Change, ...] | None = None
    comparison: Comparison | None = None
    notes: tuple[str, ...] = ()
