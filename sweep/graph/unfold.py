"""Finding unfold blocks, the joint between convolution and attention in MobileViT and its kin.

An unfold block takes a convolution's feature map, cuts both height and width into patches while
the channels stay an axis of their own, runs attention on the result, and folds it back, by the
inverse permutation, into a convolution.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import NodeProto

from sweep.graph.layout import static
from sweep.graph.operators import CONVOLUTIONS, MATRIX_PRODUCTS, READS_SHAPE, TRANSPARENT
from sweep.graph.order import MOVES, SHUFFLES, Order, move_of, natural, split
from sweep.graph.shapes import Scope
from sweep.graph.walk import attribute

_SMALLEST_PATCH = 2
_LONGEST_FOLD = 64  # In nodes. It keeps the search linear.
# A feature map whose size is no multiple of the patch is brought back to size after the fold.
_BEFORE_CONVOLUTION = TRANSPARENT | {"Resize", "Pad", "Slice", "ReorderInput"}


@dataclass(frozen=True, slots=True)
class _View:
    """A tensor that holds the elements of a feature map, in some order."""

    map_shape: tuple[int, ...]
    order: Order
    shuffles: int = 0


@dataclass(frozen=True, slots=True)
class _Unfold:
    """Without a view, its shapes are unknown, and it may or may not be one."""

    position: int
    view: _View | None


def count_unfold_blocks(scope: Scope, attention: set[str]) -> int | None:
    """None if there may be one whose shapes are unknown."""
    return _Search(scope, attention).count() if attention else 0


def has_private_layout(scope: Scope) -> bool:
    """Whether ONNX Runtime has moved nodes to NCHWc or NHWC, where the axes mean something else."""
    return any(
        node.domain.endswith(("nchwc", "nhwc")) or attribute(node, "channels_last")
        for node in scope.nodes
    )


class _Search:
    """One pass over the nodes, which carries views and unfolds forward."""

    def __init__(self, scope: Scope, attention: set[str]) -> None:
        self.scope = scope
        self.attention = attention
        self.blind = has_private_layout(scope)
        self.maps: set[str] = set()
        self.views: dict[str, _View] = {}
        # The latest unfold that each tensor descends from, and the latest by way of attention.
        self.unfolds: dict[str, _Unfold] = {}
        self.attended: dict[str, _Unfold] = {}

    def count(self) -> int | None:
        folded = set()
        for position, node in enumerate(self.scope.nodes):
            if not node.input or node.op_type in READS_SHAPE:
                continue
            unfold = self.track(node, position) or _latest(self.unfolds, node)
            attended = _latest(self.attended, node)
            if node.output[0] in self.attention:
                attended = unfold
            elif attended and node.op_type in CONVOLUTIONS:
                if (folds := self.folds_back(node, attended.view)) is None:
                    return None
                if folds:
                    folded.add(attended.position)
                    unfold = attended = None
            for carried, found in ((self.unfolds, unfold), (self.attended, attended)):
                carried.update({name: found for name in node.output if name and found})
        return len(folded)

    def shape(self, name: str) -> tuple[int, ...] | None:
        return None if self.blind else static(self.scope[name].shape)

    def track(self, node: NodeProto, position: int) -> _Unfold | None:
        """Note the node's output as a feature map or a view of one. Returns a new unfold."""
        data, output = node.input[0], node.output[0]
        if self.gives_map(node):
            self.maps.add(output)
            if view := self.whole_map(output):
                self.views[output] = view
        elif node.op_type in MOVES and (data in self.maps or data in self.views):
            shape = self.shape(output)
            if shape is None or data not in self.views:
                return _Unfold(position, None)
            if view := self.moved(self.views[data], node):
                self.views[output] = view
                return _Unfold(position, view) if _is_unfolded(view, shape) else None
        return None

    def gives_map(self, node: NodeProto) -> bool:
        """A convolution does, and so do the bias, activation or resize that follow it."""
        shape = self.scope[node.output[0]].shape
        if shape is not None and len(shape) != 4:
            return False
        rearranges = node.op_type in (MOVES - TRANSPARENT) or node.op_type in MATRIX_PRODUCTS
        return node.op_type in CONVOLUTIONS or not (rearranges or self.maps.isdisjoint(node.input))

    def whole_map(self, name: str) -> _View | None:
        shape = self.shape(name)
        return _View(shape, natural(shape)) if shape else None

    def moved(self, view: _View, node: NodeProto, backward: bool = False) -> _View | None:
        if (move := move_of(node, self.scope)) is None:
            return None
        if (order := (move.inverse() if backward else move).apply(view.order)) is None:
            return None
        return _View(view.map_shape, order, view.shuffles + (node.op_type in SHUFFLES))

    def folds_back(self, convolution: NodeProto, unfolded: _View | None) -> bool | None:
        """Whether undoing the moves before the convolution leads to the unfolded order."""
        resizes = list(self.upstream(convolution, _BEFORE_CONVOLUTION))
        run = list(self.upstream(resizes[-1] if resizes else convolution, MOVES))
        if not any(node.op_type in SHUFFLES for node in run):
            return False
        view = self.whole_map(run[0].output[0])
        for node in run:
            if unfolded is None or view is None or self.shape(node.input[0]) is None:
                return None
            if (view := self.moved(view, node, backward=True)) is None:
                return False
            if (view.map_shape, view.order) == (unfolded.map_shape, unfolded.order):
                return True
        return False

    def upstream(self, node: NodeProto, operators: frozenset[str]) -> Iterator[NodeProto]:
        for _ in range(_LONGEST_FOLD):
            before = self.scope.producers.get(node.input[0])
            if before is None or before.op_type not in operators or not before.input:
                return
            yield (node := before)


def _latest(carried: dict[str, _Unfold], node: NodeProto) -> _Unfold | None:
    found = (carried[name] for name in node.input if name in carried)
    return max(found, key=lambda unfold: unfold.position, default=None)


def _is_unfolded(view: _View, shape: tuple[int, ...]) -> bool:
    _, channels, height, width = view.map_shape
    borders = {border for size, stride in view.order for border in (stride, size * stride)}

    def is_cut(size: int, stride: int) -> bool:
        # An axis of one patch shows no cut. Two shuffles tell that from a plain flattening.
        one_patch = size == _SMALLEST_PATCH and view.shuffles > 1
        return one_patch or any(stride < border < size * stride for border in borders)

    own_axis = [(channels, height * width)] in (split(view.order, shape) or ())
    return own_axis and is_cut(height, width) and is_cut(width, 1)
