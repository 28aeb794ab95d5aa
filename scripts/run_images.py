"""Runs built images as an engine would: their own user, entry point and health check, on a
read-only root. `check_image.sh` starts it, as root, in mount and network namespaces of its own.
"""

import json
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.processes import Server, eventually

from tailwise import Client, CVaR

TOKEN = secrets.token_hex(16)


def output(*words: object) -> str:
    return subprocess.check_output(list(map(str, words)), text=True).strip()


class Container:
    def __init__(self, root: Path, image: str) -> None:
        self.root = root
        self.config = json.loads(output("buildah", "inspect", image))["Docker"]["config"]

    def words(self, *words: str, **variables: str) -> list[str]:
        config = self.config
        environment = [*config["Env"], f"HOME={config['WorkingDir']}"]
        environment += [f"{name}={value}" for name, value in variables.items()]
        enter = ["chroot", f"--userspec={config['User']}", str(self.root), "/usr/bin/env"]
        return [*enter, "-i", f"--chdir={config['WorkingDir']}", *environment, *words]

    def entry(self, *arguments: str, **variables: str) -> list[str]:
        return self.words(
            *self.config["Entrypoint"], *(arguments or self.config["Cmd"]), **variables
        )

    def is_healthy(self, **variables: str) -> bool:
        _, line = self.config["Healthcheck"]["Test"]
        words = self.words("sh", "-c", line, **variables)
        return subprocess.run(words, capture_output=True).returncode == 0


@contextmanager
def container(target: str, volumes: bool = True) -> Iterator[Container]:
    image = f"localhost/tailwise-{target}"
    with ExitStack() as stack:
        name = output("buildah", "from", "--pull-never", image)
        stack.callback(output, "buildah", "rm", name)
        made = Container(root := Path(output("buildah", "mount", name)), image)
        output("mount", "--bind", "-o", "ro", root, root)
        stack.callback(output, "umount", "--recursive", root)
        output("mount", "-t", "proc", "proc", root / "proc")
        output("mount", "--bind", "/dev", root / "dev")
        for volume in made.config["Volumes"] if volumes else ():
            status = (place := root / volume.lstrip("/")).stat()
            owner = f"uid={status.st_uid},mode={status.st_mode & 0o7777:o}"
            output("mount", "-t", "tmpfs", "-o", owner, "tmpfs", place)
        assert output(*made.words("id", "-u")) == "10001"
        yield made


@contextmanager
def running(words: list[str]) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def check_serving(image: Container, model: str, **variables: str) -> None:
    variables |= {"TAILWISE_AUTH_TOKEN": TOKEN}
    assert not image.is_healthy(**variables)
    with running(image.entry(**variables)) as process:
        server = Server(process)
        assert image.is_healthy(**variables)
        with Client("127.0.0.1:50051", auth_token=TOKEN) as client:
            print(client.policy(model).episode(CVaR(0.1)).act([0, 0]))
        process.terminate()
        assert process.wait() == 0
        server.reader.join()


def check_server_image(target: str) -> None:
    # A folder is served with nowhere at all to write.
    with container(target, volumes=False) as image:
        assert not list(image.root.glob("opt/tailwise/lib/*/site-packages/torch"))
        refused = subprocess.run(image.entry(), capture_output=True, text=True)
        assert "--no-auth" in refused.stderr, refused
        check_serving(image, "inventory", TAILWISE_WORKERS="2", TAILWISE_DEVICE="cpu")
        if target == "gpu":
            script = "import onnxruntime as o; print(*o.get_available_providers())"
            assert "CUDA" in output(*image.words("python", "-c", script))


def check_together() -> None:
    """What Compose does: train and promote through the registry, and serve from it."""
    registry = {"MLFLOW_TRACKING_URI": "http://127.0.0.1:5000"}
    with container("mlflow") as mlflow, container("train") as tools, container("cpu") as image:
        served = {"TAILWISE_MODELS": "models:/tiny@champion", "TAILWISE_METRICS_PORT": "9090"}
        with running(mlflow.entry()):
            eventually(mlflow.is_healthy, 120)
            train = "train c51 tailwise/SecondChance-v0 --gamma 1 --steps 20000 --name tiny"
            for command in train, "promote tiny/1", "models":
                print(output(*tools.entry(*command.split(), **registry)))
            check_serving(image, "tiny", **registry, **served)
        assert not mlflow.is_healthy()
        check_serving(image, "tiny", **registry, **served)


if __name__ == "__main__":
    targets = set(sys.argv[1:])
    for target in sorted(targets & {"cpu", "gpu"}):
        check_server_image(target)
        print(f"The {target} image works, on the CPU.")
    if targets >= {"cpu", "mlflow", "train"}:
        check_together()
        print("The mlflow, train and cpu images work together, and cpu starts without mlflow.")
