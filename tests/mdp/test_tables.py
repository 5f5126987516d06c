"""The forms that tables and files may take, against planning in NumPy."""

import io
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import reference
from reference import assert_mean, quick_jit
from scipy import sparse

import vsrl_jax as vj


def tables(states=4, actions=3, stages=()):
    rng, shape = np.random.default_rng(0), (*stages, states, actions, states)
    return rng.dirichlet(np.ones(states), shape[:-1]), rng.integers(-2, 5, shape).astype(float)


def best(moves, means, horizon):
    values = np.zeros(len(moves))
    for _ in range(horizon):
        values = (means + moves @ values).max(1)
    return values


def values(mdp):
    return reference.q_values(mdp.dense())[0].max(1)


def assert_tables(mdp, moves, means):
    np.testing.assert_allclose(mdp.dense().transitions, moves, atol=1e-6)
    np.testing.assert_allclose(mdp.rewards, np.broadcast_to(means, moves.shape[:-1]), atol=1e-6)


@pytest.mark.parametrize("stages", [(), (2,)])
@pytest.mark.parametrize("sizes", [(4, 3), (3, 3), (1, 3), (3, 1), (1, 1)])
@pytest.mark.parametrize("layout", [None, "action_first"])
def test_every_shape_of_rewards_in_either_layout(sizes, stages, layout):
    moves, paid = tables(*sizes, stages)
    means = (moves * paid).sum(-1)

    def laid(table):
        return table.swapaxes(-3, -2) if layout else table

    for given, expected in ((means, means), (laid(paid), means), (means[..., 0], means[..., :1])):
        mdp = vj.TabularMDP(laid(moves), given, sizes[0] - 1, 2, stage_dependent=bool(stages), layout=layout)
        assert_tables(mdp, moves, expected)
        assert mdp.initial.tolist() == np.eye(sizes[0])[-1].tolist()


def test_sparse_matrices_are_one_for_each_action():
    moves, paid = tables(3, 3)
    matrices, payments = ([sparse.csr_array(table[:, a]) for a in range(3)] for table in (moves, paid))
    boxed, means = np.empty(3, object), (moves * paid).sum(-1)
    boxed[:] = [sparse.coo_matrix(matrix) for matrix in matrices]
    for given in ((matrices, payments), (boxed, paid.swapaxes(0, 1)), (tuple(matrices), sparse.csr_array(means))):
        assert_tables(vj.TabularMDP(*given, 0, 2), moves, means)
    assert_tables(vj.TabularMDP(list(moves), means, 0, 2), moves, means)  # dense matrices are one for each state
    with pytest.raises(vj.InputError, match="needs layout"):
        vj.TabularMDP(moves, payments, 0, 2)


def test_rewards_for_transitions_are_paid_as_realised(key):
    moves, paid = tables()
    mdp, policy = vj.TabularMDP(moves, paid, 0, 2), np.full((2, 4, 3), 1 / 3)
    noisy = vj.TabularMDP(moves, paid, 0, 2, noise=vj.GaussianNoise(0.1))

    def play(key):
        episode = vj.rollout(key, mdp, policy)
        return episode, mdp.log_likelihood(episode), vj.rollout(key, noisy, policy).rewards

    episodes, likelihoods, observed = jax.device_get(quick_jit(jax.vmap(play))(jax.random.split(key, 500)))
    steps = episodes.states[:, :-1], episodes.actions, episodes.states[:, 1:]
    assert np.array_equal(episodes.rewards, paid[steps]) and mdp.spec.random_rewards
    np.testing.assert_allclose(likelihoods, np.log(moves[steps]).sum(1), rtol=1e-5)
    assert_mean((observed - paid[steps]) ** 2, 0.01)
    assert not vj.TabularMDP(moves, np.ones_like(paid), 0, 2, (0, 1)).spec.random_rewards
    mixed = mdp.mix(vj.TabularMDP(moves[::-1], -paid, 0, 2), 0.3)
    np.testing.assert_allclose((mixed.transitions * mixed.noise.rewards).sum(-1), mixed.rewards, atol=1e-5)


def test_an_action_that_is_not_allowed_acts_as_the_first_that_is():
    moves, paid = tables()
    means, barred = (moves * paid).sum(-1), np.array([[1, 0, 0], [0, 0, 1], [1, 1, 0], [0, 0, 0]], bool)
    acts_as = np.arange(4)[:, None], np.array([[1, 1, 2], [0, 1, 0], [2, 2, 2], [0, 1, 2]])
    marked, scales = np.where(barred, -np.inf, means), np.arange(12.0).reshape(4, 3)
    for rows in (moves, moves * ~barred[..., None]):
        for rewards in (marked, np.where(barred[..., None], -np.inf, paid)):
            mdp = vj.TabularMDP(rows, rewards, 0, 5, (-2, 4))
            assert_tables(mdp, moves[acts_as], means[acts_as])
            np.testing.assert_allclose(values(mdp), best(moves, marked, 5), rtol=1e-5)
    assert np.array_equal(
        vj.TabularMDP(moves, marked, 0, 5, noise=vj.GaussianNoise(scales)).noise.scale, scales[acts_as]
    )
    traced = quick_jit(lambda rewards, start: vj.TabularMDP(moves, rewards, start, 5))(marked, 2)
    assert_tables(traced, moves[acts_as], means[acts_as])
    assert traced.initial.tolist() == [0, 0, 1, 0]
    sure = np.eye(4)[moves.argmax(-1)]
    assert_tables(vj.TabularMDP(sure, np.where(sure, paid, -np.inf), 0, 5), sure, (sure * paid).sum(-1))


def test_dropping_a_terminal_reward_warns():
    moves = np.array([[[0.5, 0.5]], [[0, 1]]])
    with pytest.warns(UserWarning, match=r"terminal states \[1\] are dropped") as caught:
        assert values(vj.TabularMDP(moves, [0, 1], 0, 3, terminal=[1]))[0] == 0
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert values(vj.TabularMDP(moves, [[[0, 1]], [[7, 0]]], 0, 3, terminal=[1]))[0] == 0.875
        assert values(vj.TabularMDP(moves, [1, -np.inf], 0, 3, terminal=[1]))[0] == 1.75


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial": 4}, "from 0 to 3"),
        ({"initial": -1}, "from 0 to 3"),
        ({"initial": 0.5}, "from 0 to 3"),
        ({"initial": True}, "from 0 to 3"),
        ({"layout": "actions_first"}, "Did you mean 'action_first'"),
        ({"layout": "action_first"}, "leave layout out"),
        ({"rewards": np.zeros(3)}, r"\[S\] = \(4,\)"),
        ({"rewards": np.zeros((3, 4, 4))}, "same layout"),
        ({"rewards": [0, 0, -np.inf, 0]}, "no action is allowed in state 2"),
        ({"rewards": [0, 0, np.inf, 0]}, "finite"),
        ({"reward_range": (-1.9, 4)}, "is -2, outside reward_range"),
        (
            {"transitions": tables(2, 2, (2,))[0], "rewards": np.eye(2), "stage_dependent": True},
            r"\[H, S\] or \[S, A\]",
        ),
    ],
)
def test_unclear_tables_are_refused(change, message):
    moves, paid = tables()
    with pytest.raises(vj.InputError, match=message):
        vj.TabularMDP(**{"transitions": moves, "rewards": paid, "initial": 0, "horizon": 2} | change)


def test_npz_files_take_the_same_forms(tmp_path):
    (moves, paid), path = tables(3, 3), tmp_path / "mine.npz"
    arrays = {"transitions": moves.swapaxes(0, 1), "rewards": paid.swapaxes(0, 1), "horizon": 2}
    for saved, options in (({"layout": "action_first", "initial": 2}, ""), ({}, ",layout=action_first,initial=2")):
        np.savez(path, **arrays, **saved)
        mdp = vj.make_env(f"file:path={path}{options}")
        assert_tables(mdp, moves, (moves * paid).sum(-1))
        assert mdp.initial.tolist() == [0, 0, 1]


HEADER = "state,action,next_state,probability,reward\n"
BODY = "0,0,0,1,0.5\n0,1,0,0.25,0\n0,1,1,0.5,-1.5\n0,1,1,0.25,1200\n1,1,0,1,2\n"
CLEAN = HEADER + BODY


@pytest.fixture
def load(tmp_path):
    def load(text, options="", encoding="utf-8"):
        (tmp_path / "mine.CSV").write_bytes(text.encode(encoding))
        return vj.make_env(f"file:path={tmp_path / 'mine.CSV'},horizon=3{options}")

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", ",,\r\n") + ",,,,,,\r\n",
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        "My model\n\n" + CLEAN.replace(",", "\t").replace("0.25", "25%").replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("1200", '"1,200"').replace("0.25", "1/4").replace("1,1,0,1", "1.0, 1.0, 0.0, 1"),
        '"idstatefrom","IdAction","idstateto","Probability","REWARD"\n' + "".join(BODY.splitlines(True)[::-1]),
        "\n".join(f"note,{','.join(line.split(',')[::-1])}" for line in CLEAN.replace("_", " ").splitlines()),
        HEADER + "1,1,1,1,0.5\n1,2,1,0.25,0\n1,2,10,0.5,-1.5\n1,2,10,0.25,1200\n10,2,1,1,2\n10,1,1,0,-inf\n",
        HEADER + "z,wait,z,1,0.5\nz,go,z,0.25,0\nz,go,NA,0.5,-1.5\nz,go,NA,0.25,1200\nNA,go,z,1,2\n",
    ],
)
def test_csv_files_as_people_save_them(load, text):
    mdp = load(text)
    assert_tables(mdp, np.array([[[1, 0], [0.25, 0.75]], [[1, 0], [1, 0]]]), [[0.5, 299.25], [2, 2]])
    assert mdp.initial.tolist() == [1, 0] and mdp.reward_range == (-1.5, 1200)
    assert sorted(mdp.noise.rewards[0, 1].tolist()) == [-1.5, 0, 1200] and mdp.noise.rewards[1, 0, 0] == 2


def test_csv_states_are_named_as_in_the_file(load):
    assert load(HEADER + "1,a,2,1,0\n2,a,1,1,1\n", ",initial=1").initial.tolist() == [1, 0]
    assert load(HEADER + "x,a,y,1,0\ny,a,x,1,1\n", ",initial=y").initial.tolist() == [0, 1]
    with pytest.warns(UserWarning, match="no line starts from '01'"):
        mdp = load(HEADER + "0,a,1,1,1\n1,a,01,1,2\n")
    assert mdp.terminal_states == (2,) and values(mdp).tolist() == [3, 2, 0]
    with pytest.warns(UserWarning, match=r"'home.'.* misspelt"):
        load(HEADER + "home,a,home,1,1\nhome.,b,home,1,2\n", ",initial=home")
    with pytest.raises(vj.InputError, match="unknown initial state '2'"):
        load(CLEAN, ",initial=2")
    with pytest.raises(vj.InputError, match="UTF-8"):
        load(CLEAN, encoding="utf-16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("reward", "cost"), "lacks reward"),
        (CLEAN.replace("reward", "reward,Reward"), "two columns"),
        (CLEAN.replace("reward", "reward,done"), "'done' is not read"),
        (CLEAN.replace("reward", "reward,Terminals"), "'Terminals' is not read"),
        (CLEAN.replace("-1.5", "-1,5"), "line 4 has more cells"),
        (CLEAN.replace("-1.5", '"-1,5"'), "line 4 a decimal comma"),
        (CLEAN.replace("-1.5", ""), "line 4 has no reward"),
        (CLEAN.replace("-1.5", "1-Mar"), "line 4: the reward '1-Mar' is not a number"),
        (CLEAN.replace("-1.5", "nan"), "line 4: .* finite"),
        (CLEAN.replace("0.25", "0.24"), r"state 0, action 1 \(from line 3\) sum to 0.98"),
        (CLEAN + "1,1,0,-0.5,0\n1,1,1,0.5,0\n", "line 7: .* between 0 and 1"),
        (HEADER.replace(",", ";") + "0;0;0;1;1.234\n", "thousands separator"),
        ("2,0,0,1,9\n" + CLEAN, "above the header"),
        (HEADER + "1,0,0,1,1\n", "start in state 0"),
        (HEADER + "home,a,home,1,1\nHome,b,home,1,2\n", "look alike"),
        (HEADER, "no transitions"),
        pytest.param(HEADER + "".join(f"{n},{n},0,1,0\n" for n in range(9000)), "past the limit", id="large"),
    ],
)
def test_bad_csv_files_name_the_cause(load, text, message):
    with pytest.raises(vj.InputError, match=message):
        load(text)


def test_an_absorbing_first_state_is_not_taken_for_the_start(load):
    text = HEADER + "0,0,1,1,1\n1,0,-1,1,2\n-1,0,-1,1,0\n"
    with pytest.raises(vj.InputError, match=r"first state, -1.*initial="):
        load(text)
    assert values(load(text, ",initial=0")) @ load(text, ",initial=0").initial == 3
    assert values(load(text, ",initial=-1"))[0] == 0
    assert values(load(HEADER + "0,a,0,1,1\n0,b,0,1,2\n")) == 6  # a bandit has nowhere else to start


@pytest.mark.parametrize("other", ["cafe\N{COMBINING ACUTE ACCENT}", "CAF\N{LATIN CAPITAL LETTER E WITH ACUTE}"])
def test_an_action_in_two_spellings_is_named(load, other):
    with pytest.raises(vj.InputError, match=r"the actions 'caf\\xe9' and .* look alike"):
        load(HEADER + f"0,caf\xe9,0,0.5,1\n0,{other},0,0.5,0\n")
    assert load(HEADER + "0,a,0,1,1\n0,A,0,1,2\n").rewards.tolist() == [[1, 2]]
    assert load(HEADER + "x,a,\xe9,1,1\n\xe9,a,x,1,2\n", ",initial=e\u0301").initial.tolist() == [0, 1]


def test_an_oversized_csv_file_is_refused_before_it_is_read_whole(load, tmp_path):
    lines = "".join(f"{n},0,{n}.0,1,0\n" for n in range(140_000))
    with pytest.raises(vj.InputError, match=r"at least 131,07\d states, past the limit"):
        load(HEADER + lines + "\xe9", encoding="latin-1")  # its last byte would be refused, were it reached
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**28 + 1)
    with pytest.raises(vj.InputError, match="268,435,457 bytes"):
        vj.make_env(f"file:path={tmp_path / 'huge.csv'},horizon=1")


@pytest.mark.parametrize("name", ["mine.csv.gz", "mine.parquet"])
def test_compressed_and_parquet_files(load, tmp_path, name):
    table, clean = pd.read_csv(io.StringIO(CLEAN)), load(CLEAN)
    (table.to_parquet if name.endswith("parquet") else table.to_csv)(tmp_path / name)
    assert_tables(vj.make_env(f"file:path={tmp_path / name},horizon=3"), clean.transitions, clean.rewards)
