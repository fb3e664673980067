"""A job that runs many times in a row need fill its constants only once."""

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Job, Node, Op, Ring, Space, Stage


def hoist_constants(job: Job) -> list[Job]:
    """Moves the fills of constants that stand outside all the job's loops to a job of their own, if there are any."""
    moved: list[Node] = []
    _move_fills(job.body, job, moved)
    if not moved:
        return []
    begin, share = (Op(op.kind, op.fields) for op in (job.begin, job.share))
    return [Job(job.layer, begin, share, moved, job.rows)]


def _move_fills(nodes: list[Node], job: Job, moved: list[Node]) -> None:
    for node in list(nodes):
        # Within a stage of sums, the column memories take turns with the tiles.
        if isinstance(node, Stage) and node.ring.space is not Space.SUMS:
            _move_fills(node.body, job, moved)
        elif isinstance(node, Op) and node.kind is machine.Fill:
            ring = node.writes[0].area
            if isinstance(ring, Ring) and any(node.reads[0].area is each.buffer for each in job.constants):
                nodes.remove(node)
                moved.append(Stage(ring, [node]))
