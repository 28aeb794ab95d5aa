import json

import pytest

from tailwise import InvalidArgument
from tailwise_training.config import flag_words, given_settings, presets
from tailwise_training.kinds import SETTINGS
from tailwise_training.options import given_flags


def resolve(folder, content, name="run.yaml", **flags):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return SETTINGS["dpo"](**given_settings("dpo", path, flags))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", "steps: 50000\nlearning_rate: 1e-3\n"),
        ("a.yml", "\ufeff# mine\r\nSteps: 50_000\r\nlearning-rate: '0.001'\r\n"),
        ("a.yaml", "steps: 5e4\nlearning_rate: .001".encode("utf-16")),
        ("a.json", '{"steps": 50000, "learning_rate": 1e-3}'),
        ("a.toml", "\ufeffsteps = 50_000\nlearning_rate = 1e-3"),
    ],
)
def test_a_file_is_read_as_people_save_it_and_flags_win(tmp_path, name, content):
    settings = resolve(tmp_path, content, name)
    assert (settings.steps, settings.learning_rate) == (50_000, 0.001)
    assert resolve(tmp_path, content, name, steps=7).steps == 7


@pytest.mark.parametrize("typed", ["false", "False", "no", "off", "0", "' FALSE '"])
def test_a_switch_is_read_as_people_type_it(tmp_path, typed):
    assert resolve(tmp_path, f"episode-risk: {typed}").episode_risk is False
    assert resolve(tmp_path, f"episode-risk: {typed}", episode_risk=True).episode_risk is True


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gama: 1", "'gama' is not a setting of dpo. Did you mean 'gamma'"),
        ("lr: 1", "Did you mean 'learning_rate'"),
        ("env: CartPole-v1", "goes in the command"),
        ("wrappers: [ClipReward: {min_reward: -.inf}]", "finite number"),
        ("env_args: 5", "env_args: got 5"),
        ("wrappers:\n- TimeLimit:\n  max_episode_steps: 5", "indented past its name"),
        ("preset: cartpole", "not one of dpo's"),
        (
            "a: &a [1, 1]\n"
            + "".join(
                f"{'a' * n}: &{'a' * n} [*{'a' * (n - 1)}, *{'a' * (n - 1)}]\n"
                for n in range(2, 40)
            ),
            "over 20,000 values",
        ),
        ("gamma: 0,99", "gamma: got '0,99'"),
        ("gamma: true", "gamma: got True"),
        ("episode_risk: maybe", "episode_risk: got 'maybe'"),
        ("horizon: true", "horizon: got True"),
        ("gamma:", "gamma: got nothing"),
        ("steps: 400.000", "got 400.000, which is ambiguous. Write 400, or 400000"),
        ("warmup: '2.000'", "ambiguous"),
        ('env_args: {a: "\\ud83d"}', "not valid"),
        ("steps: 1.5", "steps: got 1.5"),
        ("steps: 1\nsteps: 2", "duplicate key"),
        ("batch_size: 1\nbatch-size: 2", "set twice"),
        ("", "want one setting a line"),
        ("steps=5", "want one setting a line"),
        ("steps: [1", "not valid"),
        ("steps: !!python/name:os.getcwd", "not valid"),
        ("weighting: best", "'argmax', 'linear'"),
        pytest.param("#" * 70_000, "too large", id="large"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InvalidArgument, match=message):
        resolve(tmp_path, content)


@pytest.mark.parametrize(("name", "text"), [("a.json", '{"steps": %s}'), ("a.toml", "steps = %s")])
def test_a_point_that_may_mark_thousands_is_refused_in_a_count_alone(tmp_path, name, text):
    with pytest.raises(InvalidArgument, match="ambiguous"):
        resolve(tmp_path, text % "400.000", name)
    assert resolve(tmp_path, text % "400.0", name).steps == 400
    assert resolve(tmp_path, text.replace("steps", "gamma") % "1.000", name).gamma == 1


def test_an_escaped_emoji_is_the_emoji(tmp_path):
    args = {"shop \N{ROCKET}": ["\N{GRINNING FACE}", 1.5]}
    settings = resolve(tmp_path, json.dumps({"env_args": args}), "a.json")
    assert json.loads(settings.model_dump_json())["env_args"] == args
    with pytest.raises(InvalidArgument, match="env-arg"):
        resolve(tmp_path, "{}", env_args={"shop": "\ud83d"})


def test_an_environments_arguments_keep_their_case_and_mean_what_they_say(tmp_path):
    typed = "Env Args: {slippery: no, Map: 'no', size: 1e-3, seed: None, from: 2020-01-31, a: 1}"
    wanted = {"slippery": False, "Map": "no", "size": 0.001, "seed": None, "from": "2020-01-31"}
    assert resolve(tmp_path, typed, env_args={"a": 2}).env_args == wanted | {"a": 2}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", "wrappers:\n- ClipAction\n- TimeLimit:\n    max_episode_steps: 5"),
        ("a.json", '{"wrappers": [{"ClipAction": null}, {"TimeLimit": {"max_episode_steps": 5}}]}'),
        ("a.toml", "wrappers = ['ClipAction', {name = 'TimeLimit', args.max_episode_steps = 5}]"),
    ],
)
def test_wrappers_are_read_in_each_form_and_the_recorded_flags_give_them_again(
    tmp_path, name, content
):
    settings = resolve(tmp_path, content, name, env_args={"map": "no", "sizes": [1, 2.5]})
    assert [(w.name, w.args) for w in settings.wrappers] == [
        ("ClipAction", {}),
        ("TimeLimit", {"max_episode_steps": 5}),
    ]
    dumped = settings.model_dump(mode="json", exclude_defaults=True)
    flags = {key: flag_words(key, value)[1::2] for key, value in dumped.items()}
    assert resolve(tmp_path, "{}", **given_flags(flags)) == settings


@pytest.mark.parametrize(("agent", "preset"), [(a, p) for a in SETTINGS for p in presets(a)])
def test_a_preset_is_valid_and_gives_way_to_flags(agent, preset):
    assert given_settings(agent, None, {"preset": preset})["steps"] > 7
    assert given_settings(agent, None, {"preset": preset.upper(), "steps": 7})["steps"] == 7
