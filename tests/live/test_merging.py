"""A merge counts each row once, or is refused and changes nothing."""

import copy
import pickle
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from forking import forks, in_a_fork
from routes import amounts, clicks, linear

import bayesbandit as bb
from bayesbandit.live import provenance

SAVED = Path(__file__).parents[1] / "saved"


def heavy(reward=None):
    mu = numpyro.sample("mu", dist.Normal(0, 10))
    numpyro.sample("y", dist.StudentT(5.0, mu, 1.0), obs=reward)


def taught(base, arm=0, rows=1):
    worker = copy.deepcopy(base)
    for _ in range(rows):
        worker.update(arm, 1)
    return worker


def counts(bandit):
    return bandit.state.posterior.count[:, 0].tolist()


def window(bandit):
    rows = bandit._now.window.rows()
    return [] if rows is None else rows.reward.tolist()


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("remembered", [4, 10_000])
def test_any_history_counts_each_row_once(seed, remembered, tmp_path, monkeypatch):
    """Each row has a reward of its own, and plain sets say which rows each bandit should hold."""
    monkeypatch.setattr(provenance, "MAX_AUTHORS", remembered)
    rng, rewards = np.random.default_rng(seed), iter(range(1, 1000))

    def reloaded(bandit):
        bandit.save(tmp_path / "bandit")
        return bb.load(tmp_path / "bandit")

    copiers = [copy.deepcopy, lambda bandit: pickle.loads(pickle.dumps(bandit)), reloaded]
    bandits = [bb.Bandit(1, bb.Average(), policy=bb.Greedy()) for _ in range(2)]
    held, bases = [set(), set()], [(copy.copy(bandits[0]), frozenset())]
    for _ in range(150):
        (i, j), action = rng.integers(len(bandits), size=2), rng.random()
        if action < 0.25:
            bandits[i].update(0, reward := next(rewards))
            held[i].add(reward)
        elif action < 0.4:
            bases.append((copiers[rng.integers(3)](bandits[i]), frozenset(held[i])))
            if len(bandits) < 5:
                bandits.append(copiers[rng.integers(3)](bandits[i])), held.append(set(held[i]))
        else:
            base, shared = bases[rng.integers(len(bases))]
            mine, theirs, new = held[i], held[j], held[j] - shared
            possible = shared <= mine & theirs and (not new & mine or new <= mine or mine <= theirs)
            try:
                bandits[i].merge(bandits[j], base=base)
            except ValueError:
                assert not possible or remembered == 4
            else:
                assert possible or remembered == 4
                assert shared <= theirs
                mine |= new
        assert sorted(window(bandits[i])) == sorted(held[i])
        assert counts(bandits[i]) == [len(held[i])]
        assert bandits[i].state.posterior.statistics.total.item() == sum(held[i])


@pytest.mark.parametrize("make", [amounts, linear, lambda: bb.Bandit(3, heavy, seed=0)])
def test_a_two_way_merge_leaves_both_with_every_row(make):
    rng, main, whole = np.random.default_rng(0), make(), make()
    context = [0.5, 1.0] if main.n_features else None

    def teach(bandit, arm):
        reward = np.round(3 * arm + rng.normal(size=40))  # equal rows must not be taken for one
        bandit.update(arm, reward, context), whole.update(arm, reward, context)

    teach(main, 0)
    base, worker = copy.deepcopy(main), copy.deepcopy(main)
    teach(main, 1), teach(worker, 0), teach(worker, 2)
    worker.merge(main, base=base)
    other = copy.deepcopy(main)
    main.merge(worker, base=base)
    other.merge(worker, base=copy.deepcopy(other))
    main.merge(worker, base=base)
    expected = whole.summary(context).sort_index()
    for bandit in (main, worker, other):
        table = bandit.summary(context).sort_index()
        assert table["n"].tolist() == [80, 40, 40]
        assert (abs(table["mean"] - expected["mean"]) < 0.2 * expected["sd"]).all()
        assert sorted(window(bandit)) == sorted(window(whole))


def test_workers_with_equal_rows_both_count():
    base, main = clicks(), clicks()
    for _ in range(2):
        main.merge(taught(base), base=base)
    assert counts(main) == [2, 0, 0]


def test_a_worker_that_goes_on_is_merged_from_its_last_merge():
    base = clicks()
    main, worker = taught(base, 1), taught(base)
    main.merge(worker, base=base)
    last = copy.deepcopy(worker)
    worker.update(0, 1)
    with pytest.raises(ValueError, match="when it was last merged"):
        main.merge(worker, base=base)
    assert counts(main) == [1, 1, 0]
    main.merge(worker, base=last)
    assert counts(main) == [2, 1, 0]


def test_a_base_must_be_shared():
    start = clicks()
    main, first = copy.deepcopy(start), taught(start)
    second = taught(first, 1)
    with pytest.raises(ValueError, match="Merge base into it first"):
        main.merge(second, base=first)
    main.merge(first, base=start)
    for base in (taught(second, 2), taught(start)):  # newer, and with the same counts as `first`
        with pytest.raises(ValueError, match="ancestor"):
            main.merge(second, base=base)
    main.merge(second, base=first)
    assert counts(main) == [1, 1, 0]


def test_an_added_arm_keeps_the_record():
    base = linear(1)
    main, worker = copy.deepcopy(base), copy.deepcopy(base)
    worker.update(0, 1.0, [1, 2])
    main.merge(worker, base=base)
    for bandit in (base, main, worker):
        bandit.add_arm(1), bandit.remove_arm(1), bandit.add_arm(1, mean=3)
    main.merge(worker, base=base)
    assert counts(main) == [1, 0]


@forks
def test_forked_workers_are_told_from_their_parent_and_each_other():
    main = taught(clicks(), 2)
    base = copy.deepcopy(main)

    def work():
        main.update(0, 1)
        return main

    workers = [in_a_fork(work) for _ in range(2)]
    main.update(1, 1)
    for worker in workers * 2:
        main.merge(worker, base=base)
    assert counts(main) == [2, 1, 1]


def test_the_record_is_bounded_and_refuses_what_it_has_forgotten(monkeypatch):
    monkeypatch.setattr(provenance, "MAX_AUTHORS", 8)
    base = clicks()
    main, early, steady = copy.deepcopy(base), taught(base), taught(base, 1)
    main.merge(early, base=base), main.merge(steady, base=base)
    for _ in range(30):
        now, last = copy.deepcopy(main), copy.deepcopy(steady)
        steady.update(1, 1)
        main.merge(taught(now, 2), base=now), main.merge(steady, base=last)
    assert len(main._now.provenance.held) == 8
    with pytest.raises(ValueError, match="cannot tell"):
        main.merge(early, base=base)
    assert counts(main) == [1, 31, 30]


def test_the_window_takes_only_the_new_rows_of_a_long_history():
    base = amounts(1)
    base.update(0, np.zeros(3000))
    main, worker = copy.deepcopy(base), copy.deepcopy(base)
    main.update(0, np.full(500, 1.0)), worker.update(0, np.full(700, 2.0))
    worker.merge(main, base=base)
    main.merge(worker, base=base)
    assert window(main) == [0] * 800 + [1] * 500 + [2] * 700


def test_workers_may_start_from_a_file_of_format_1():
    base, main, worker = (bb.load(SAVED / "format-1-beta.bandit") for _ in range(3))
    worker.update(worker.arms[0], 1)
    main.merge(worker, base=base), main.merge(worker, base=base)
    assert main.state.seen == base.state.seen + 1


@pytest.mark.parametrize("sizes", [(20, 9000), (3000, 30_000, 500, 2500)])
def test_the_rows_of_every_worker_keep_their_share_of_the_default_average(sizes):
    base = bb.Bandit(1, bb.models.linear, prior={"mean": 0, "scale": 1}, n_features=1, seed=0)
    base.update(0, np.zeros(2500), [-1.0])
    first, *others = workers = [copy.deepcopy(base) for _ in sizes]
    contexts = [np.linspace(i, i + 1, n) for i, n in enumerate(sizes)]
    for worker, x in zip(workers, contexts, strict=True):
        worker.update(0, x, x[:, None])
    for worker in others:
        first.merge(worker, base=base)
    others[0].merge(first, base=base)
    every = np.concatenate([np.full(2500, -1.0), *contexts])
    for bandit in first, others[0], pickle.loads(pickle.dumps(first)):
        *_, population, _ = bandit._examine(None)
        # An even sample of 2,000 is better than a random one.
        assert population.mean.item() == pytest.approx(every.mean(), abs=every.std() / 2000**0.5)
