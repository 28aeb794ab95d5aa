"""Lets a graph skip work that no row of a batch asks for."""

from onnx import GraphProto, NodeProto, TensorProto, helper


def skip_when_unchosen(graph: GraphProto, output: str) -> None:
    """`output` comes from Where(chosen, costly, given). Put all that serves only `costly` in an If.

    torch.cond could say this too, but cannot share the work that both sides read.
    """
    (where,) = (node for node in graph.node if output in node.output)
    assert where.op_type == "Where"
    chosen, costly, given = where.input
    needed = {value.name for value in graph.output} | {chosen, given}
    kept, moved = list[NodeProto](), list[NodeProto]()
    for node in reversed(graph.node):
        if output in node.output:
            place = len(kept)
        elif needed.isdisjoint(node.output):
            moved.append(node)
        else:
            needed.update(node.input)
            kept.append(node)
    choose = helper.make_node("Where", [chosen, costly, given], ["some_chosen"])
    branch = [
        helper.make_node("Cast", [chosen], ["chosen_numbers"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMax", ["chosen_numbers"], ["most_chosen"], keepdims=0),
        helper.make_node("Cast", ["most_chosen"], ["any_chosen"], to=TensorProto.BOOL),
        helper.make_node(
            "If",
            ["any_chosen"],
            [output],
            then_branch=_branch([*reversed(moved), choose]),
            else_branch=_branch([helper.make_node("Identity", [given], ["none_chosen"])]),
        ),
    ]
    nodes = [*reversed(kept[place:]), *branch, *reversed(kept[:place])]
    inside = {name for node in moved for name in node.output}
    outside = [value for value in graph.value_info if value.name not in inside]
    rebuilt = GraphProto(node=nodes, value_info=outside)
    graph.ClearField("node")
    graph.ClearField("value_info")
    graph.MergeFrom(rebuilt)


def _branch(nodes: list[NodeProto]) -> GraphProto:
    (result,) = nodes[-1].output
    outputs = [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)]
    return helper.make_graph(nodes, result, [], outputs)
