from hypothesis import given
from hypothesis import strategies as st

from theotune_service.queue.admission import AGEING_SECONDS, Claim, allot, shortage
from theotune_service.queue.cluster import Node


def node(cpus, gpus=0):
    return Node(address="n", cpus=cpus, gpus=gpus)


def test_a_second_experiment_gets_a_slot_from_the_first():
    assert allot([Claim("long", running=True)], [node(2)]) == {"long": 2}
    assert allot([Claim("long", running=True), Claim("short")], [node(2)]) == {"long": 1, "short": 1}


def test_priority_then_turns_then_age():
    busy = Claim("busy", owner="ada", running=True)
    first, second = Claim("first", owner="ada"), Claim("second", owner="bob")
    urgent = Claim("urgent", owner="ada", priority=1)
    assert allot([busy, first, second, urgent], [node(2)]) == {
        "busy": 1,
        "first": 0,
        "second": 0,
        "urgent": 1,
    }
    assert allot([busy, first, second], [node(2)]) == {"busy": 1, "first": 0, "second": 1}
    assert allot([first, second], [node(1)]) == {"first": 1, "second": 0}


def test_waiting_outweighs_priority_in_the_end():
    patient = Claim("patient", waited_seconds=3 * AGEING_SECONDS)
    assert allot([patient, Claim("urgent", priority=2)], [node(1)]) == {"patient": 1, "urgent": 0}


def test_small_claims_do_not_slip_past_a_large_one_for_ever():
    claims = [Claim("busy", running=True), Claim("large", cpus=2), Claim("small")]
    assert allot(claims, [node(2)])["small"] == 0


def test_slots_go_where_packs_are_ready():
    claims = [Claim("ending", running=True, wanted=1), Claim("hungry", running=True, wanted=9)]
    assert allot(claims, [node(4)]) == {"ending": 1, "hungry": 3}


def test_a_share_of_a_gpu_comes_from_one_card():
    assert allot([Claim("a", gpus=0.4)], [node(16, 2)]) == {"a": 4}
    assert allot([Claim("a", gpus=0.1)], [node(16, 1)]) == {"a": 10}


def test_a_shortage_names_what_is_missing():
    assert "GPU" in shortage(Claim("a", gpus=1), [node(8)])
    assert "the largest node has 8" in shortage(Claim("a", cpus=9), [node(8), node(4)])
    assert "worker" in shortage(Claim("a"), [node(0)])
    assert shortage(Claim("a", cpus=8, gpus=1), [node(8, 1)]) is None


claims = st.builds(
    dict,
    owner=st.sampled_from("ab"),
    priority=st.integers(-1, 1),
    running=st.booleans(),
    cpus=st.integers(1, 3),
    gpus=st.sampled_from([0, 0.25, 1]),
    most=st.none() | st.integers(1, 3),
    wanted=st.none() | st.integers(1, 3),
)


@given(
    st.lists(claims, max_size=6), st.lists(st.builds(node, st.integers(0, 6), st.integers(0, 2)), max_size=3)
)
def test_never_more_than_there_is_and_never_idle_with_work_waiting(fields, nodes):
    claims = [Claim(str(number), **one) for number, one in enumerate(fields)]
    slots = allot(claims, nodes)
    assert sum(slots[c.id] * c.cpus for c in claims) <= sum(n.cpus for n in nodes)
    assert sum(slots[c.id] * c.gpus for c in claims) <= sum(n.gpus for n in nodes)
    assert all(slots[c.id] <= (c.most or 99) for c in claims)
    assert any(slots.values()) == any(shortage(c, nodes) is None for c in claims)
