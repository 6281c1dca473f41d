from contextlib import suppress

from tests.stack.running import until
from theotune_service.embedded.ray_head import RayHead
from theotune_service.errors import Unavailable
from theotune_service.queue.cluster import Cluster


def test_only_the_end_of_a_long_output_is_kept(tmp_path):
    def nodes():
        with suppress(Unavailable):
            return cluster.nodes()

    head = RayHead(tmp_path)
    cluster = Cluster(head.address, head.token)
    head.ensure_running()
    try:
        until(nodes)
        cluster.submit("long", "seq -f %099.0f 30000")
        until(lambda: cluster.ending("long"))
        assert cluster.output("long") == "".join(f"{n:099}\n" for n in range(20_001, 30_001))
        assert cluster.output("unknown") == ""
    finally:
        head.stop()
