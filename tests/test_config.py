import pytest

from tailwise import InvalidArgument
from tailwise_training.config import resolve_settings


def resolve(folder, content, name="run.yaml", **flags):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve_settings("dpo", path, flags)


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
        ("gamma: 0,99", "gamma: got '0,99'"),
        ("gamma: true", "gamma: got True"),
        ("episode_risk: maybe", "episode_risk: got 'maybe'"),
        ("horizon: true", "horizon: got True"),
        ("gamma:", "gamma: got nothing"),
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
