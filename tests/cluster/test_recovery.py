"""The recovery decisions under seeded fault schedules, with sets in the place of workers."""

import itertools
import random
from collections import Counter

import pytest

from dboost.cluster.health import Health
from dboost.cluster.recovery import FAN_IN, LOSSES_TO_GIVE_UP, Ledger, Reach, children


class Simulation:
    """Follows the steps of ClusterSite, and may lose a worker between any two of them."""

    def __init__(self, seed, n_parts, n_workers, fault_rate=0.0, poison=None):
        self.random = random.Random(seed)
        self.rows = {part: self.random.randint(500, 1000) for part in range(n_parts)}
        self.ledger = Ledger()
        self.ledger.add(self.rows)
        self.names = (f"worker-{number}" for number in itertools.count())
        self.hosts = {next(self.names): set() for _ in range(n_workers)}
        self.fault_rate, self.poison = fault_rate, poison
        self.n_loads = self.n_lost_parts = self.n_deaths = 0

    @property
    def threads(self):
        return dict.fromkeys(self.hosts, 1)

    def kill(self, worker):
        self.n_deaths += 1
        self.n_lost_parts += len(self.hosts.pop(worker))
        self.ledger.lose(worker)
        if self.poison is not None or not self.hosts or self.random.random() < 0.7:
            self.hosts[next(self.names)] = set()

    def maybe_fail(self):
        if self.random.random() >= self.fault_rate:
            return False
        worker = self.random.choice(sorted(self.hosts))
        if self.hosts[worker] and self.random.random() < 0.3:  # a spilled file goes, unreported
            self.hosts[worker].pop()
            self.n_lost_parts += 1
        else:
            self.kill(worker)
        return True

    def align(self):
        for worker, held in self.hosts.items():
            self.n_lost_parts += len(held - self.ledger.held_by(worker))
            held &= self.ledger.held_by(worker)
            self.ledger.confirm(worker, held)

    def load_wave(self):
        wave = list(self.ledger.assign(self.threads).items())
        self.random.shuffle(wave)
        undisturbed = True
        for part, worker in wave:
            if worker in self.hosts and part == self.poison:
                self.kill(worker)
            undisturbed &= not self.maybe_fail()
            if worker in self.hosts:
                self.hosts[worker].add(part)
                self.n_loads += 1
                if self.random.random() < self.fault_rate:  # given up before its end is heard of
                    return False
                self.ledger.loaded(part)
        return undisturbed

    def settle(self):
        while not self.ledger.suspects(LOSSES_TO_GIVE_UP) or self.poison is None:
            self.align()
            if not self.ledger.missing:
                return
            self.load_wave()

    def burdens(self):
        return [sum(self.rows[part] for part in held) for held in self.hosts.values()]


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_every_part_is_held_once_after_any_faults(first_seed):
    for seed in range(first_seed, first_seed + 100):
        sizes = random.Random(seed)
        run = Simulation(seed, sizes.randint(1, 30), sizes.randint(1, 8), fault_rate=0.04)
        for _ in range(20):
            run.settle()
            held = Counter(part for parts in run.hosts.values() for part in parts)
            assert held == dict.fromkeys(run.rows, 1)
            assert all(run.ledger.held_by(name) == parts for name, parts in run.hosts.items())
            assert run.n_loads == len(run.rows) + run.n_lost_parts  # nothing else is read again
            run.ledger.advance()
            run.maybe_fail()
            run.ledger.release(run.ledger.worth_moving(run.threads, 1000, 1e-6))


@pytest.mark.parametrize("seed", range(10))
def test_lost_parts_are_spread_over_those_that_remain(seed):
    run = Simulation(seed, n_parts=40, n_workers=5)
    run.settle()
    before = {name: set(parts) for name, parts in run.hosts.items()}
    assert sorted(run.ledger.lose("worker-2")) == sorted(run.hosts.pop("worker-2"))
    run.settle()
    assert all(before[name] < parts for name, parts in run.hosts.items())
    assert max(run.burdens()) - min(run.burdens()) <= max(run.rows.values())


@pytest.mark.parametrize("seed", range(20))
def test_a_poison_part_is_singled_out(seed):
    run = Simulation(seed, n_parts=25, n_workers=1 + seed % 4, poison=seed)
    run.settle()
    assert run.ledger.suspects(LOSSES_TO_GIVE_UP) == [seed]
    assert run.n_deaths == LOSSES_TO_GIVE_UP


def test_losses_with_progress_between_them_never_add_up():
    run = Simulation(0, n_parts=3, n_workers=1)
    for _ in range(3 * LOSSES_TO_GIVE_UP):
        run.settle()
        run.ledger.advance()
        for worker in list(run.hosts):
            run.kill(worker)
        assert run.ledger.suspects() == []


def test_rows_follow_threads():
    ledger = Ledger()
    ledger.add(dict.fromkeys(range(40), 100))
    assert Counter(ledger.assign({"small": 1, "large": 3}).values()) == {"small": 10, "large": 30}


def test_parts_move_only_when_that_pays_and_then_stay():
    run = Simulation(0, n_parts=12, n_workers=2)
    run.settle()
    run.hosts["newcomer"] = set()
    assert run.ledger.worth_moving(run.threads, seconds_left=3, seconds_per_row=1e-6) == []
    assert run.ledger.worth_moving(run.threads, seconds_left=100, seconds_per_row=1.0) == []
    run.ledger.release(run.ledger.worth_moving(run.threads, 100, 1e-6))
    run.settle()
    assert max(run.burdens()) - min(run.burdens()) <= max(run.rows.values())
    assert run.ledger.worth_moving(run.threads, 20, 1e-6) == []


def test_a_measured_stage_is_further_than_an_unmeasured_one():
    assert Reach(4, 4) < Reach(5, 4) < Reach(5, 5)


@pytest.mark.parametrize("n_nodes", [1, 2, 4, 5, 16, 256])
def test_the_tree_reaches_each_node_once(n_nodes):
    tree = children(range(n_nodes))
    assert sorted(itertools.chain(*tree.values())) == list(range(1, n_nodes))
    assert all(len(below) <= FAN_IN for below in tree.values())
    assert all(child > node for node, below in tree.items() for child in below)


def watch(health, start, end, **stopped_at):
    """Look four times a second at workers that beat twice a second until they stop."""
    for look in range(4 * start, 4 * end):
        now = look / 4
        beats = {name: min(now, stop) // 0.5 for name, stop in stopped_at.items()}
        frozen = health.frozen(beats, now)
    return frozen


def test_a_silent_worker_is_frozen_only_after_the_patience():
    health = Health(patience=10)
    assert watch(health, 0, 14, a=99, b=5) == set()
    assert watch(health, 14, 16, a=99, b=5) == {"b"}


def test_silence_of_all_or_of_the_observer_freezes_nobody():
    health = Health(patience=10)
    assert watch(health, 0, 100, a=5, b=5) == set()
    assert watch(health, 100, 101, a=999, b=5) == set()
    assert watch(health, 500, 501, a=999, b=5) == set()


def test_patience_grows_when_a_worker_comes_back():
    health = Health(patience=10)
    assert watch(health, 0, 20, a=99, b=5, c=5) == {"b", "c"}
    assert watch(health, 20, 21, a=99, b=99, c=5) == {"c"}
    assert watch(health, 21, 40, a=99, b=21, c=5) == {"c"}
