"""The spec of an EvalRun."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PositiveInt

from evalrun.api.base import AnyObject, IntOrString, Model, ObjectName, Quantity, Text, rules
from evalrun.api.core import EnvFrom, EnvVar, PodSettings, Resources
from evalrun.api.options import GenerateOptions, Options

ModelName = Annotated[str, Field(max_length=512, pattern=r"^[^/\s]+/\S+$")]

MUTABLE_FIELDS = ("concurrency", "workers", "suspend", "cancel", "deadlineSeconds")
"""Every other field of the spec defines the eval, and so can't change."""


class GitSource(Model):
    url: Annotated[str, Field(max_length=1024, pattern=r"^[^-\s]\S*$")]
    """The repository."""
    ref: Annotated[str, Field(max_length=256, pattern=r"^[^-\s]\S*$")] = "HEAD"
    """A branch, tag or commit. It is resolved to a commit once, when the run starts."""
    path: Text = "."
    """The folder in the repository that becomes the working directory."""
    secret: ObjectName | None = None
    """A Secret with `username` and `password`, for a private repository over HTTP(S)."""


class Source(Model):
    config_map: ObjectName | None = None
    """A ConfigMap whose keys become files in the working directory. A key `source.tar.gz` is unpacked there.
    It is copied when the run starts, so a later edit changes nothing."""
    pip: list[Annotated[str, Field(max_length=1024, pattern=r"^[^-\s][^\r\n]*$")]] = Field(default=[], max_length=256)
    """Python requirements. They are resolved to exact versions once, when the run starts."""
    pip_secret: ObjectName | None = None
    """A Secret whose `index-url` is the package index for `pip`, credentials included."""
    git: GitSource | None = None
    """A git repository to check out."""
    image: Text | None = None
    """The workers' image, built on the runner image. Its WORKDIR is the working directory."""


class TaskSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.limit) || !has(self.sampleIds) || size(self.sampleIds) == 0",
                "limit and sampleIds can't be combined",
            )
        )
    )

    name: Text
    """The task, as `inspect eval` takes it: `tasks.py@cleanup`, `tasks.py` or `inspect_evals/humaneval`."""
    args: AnyObject = {}
    """Arguments of the task function."""
    epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """How many times each sample runs. The task's own setting applies otherwise."""
    limit: PositiveInt | None = None
    """Run only this many samples, from the start of the dataset."""
    sample_ids: list[IntOrString] = Field(default=[], max_length=10_000)
    """Run only the samples with these ids."""
    solver: Text | None = None
    """A solver or agent to use in place of the task's own, such as `solvers.py@reference`."""
    solver_args: AnyObject = {}
    """Arguments of `solver`."""


class ModelSettings(Model):
    base_url: Text | None = None
    """The endpoint of the model's API."""
    args: AnyObject = {}
    """Arguments of the model's provider."""
    config: GenerateOptions = GenerateOptions()
    """Generation settings, as in Inspect's `GenerateConfig`."""


class Runner(PodSettings):
    env: list[EnvVar] = Field(default=[], max_length=256)
    """The workers' environment variables, such as model keys. Sandboxes never see them."""
    env_from: list[EnvFrom] = Field(default=[], max_length=64)
    """Secrets and ConfigMaps that add to the workers' environment."""
    resources: Resources = Resources()
    """Each worker's resources, over the chart's defaults."""
    service_account_name: ObjectName | None = None
    """The workers' service account, for workload identity. Its Kubernetes token is never mounted."""
    cache_claim: ObjectName | None = None
    """A PersistentVolumeClaim of yours that caches datasets between runs."""

    def plain_env(self) -> dict[str, str]:
        """The variables whose values are in the spec itself."""
        return {each.name: each.value or "" for each in self.env if not each.value_from}


class Images(Model):
    map: dict[str, Text] = {}
    """The image to use in place of one that a task names."""
    mirrors: dict[str, Text] = {}
    """The registry, with an optional path, to use in place of another."""
    repository: Text | None = None
    """Where `evalrun images build` pushes the images that tasks build, and where sandboxes pull them."""
    pull_secrets: list[ObjectName] = Field(default=[], max_length=16)
    """Secrets for pulling the run's images."""


class KeepOnFailure(Model):
    count: Annotated[int, Field(ge=1, le=100)] = 3
    """The most sandboxes kept at once."""
    seconds: Annotated[int, Field(ge=1, le=86_400)] = 3600
    """How long each is kept."""


class Sandbox(PodSettings):
    image: Text | None = None
    """The image for tasks that ask for a sandbox but name no image. The chart's Python image otherwise."""
    images: Images = Images()
    """How the images that tasks name are found."""
    network: Literal["AsDeclared", "Deny"] = "AsDeclared"
    """`AsDeclared` gives a service the internet access that its Compose file declares. `Deny` gives none."""
    resources: Resources = Resources()
    """Each service's resources where its Compose file sets none, over the chart's defaults.
    A limit on memory or disk is reserved in full, unless a request is given too."""
    runtime_class_name: ObjectName | None = None
    """The RuntimeClass of sandbox pods, such as gVisor's or Kata's."""
    compose_env: list[Text] = Field(default=[], max_length=256)
    """The workers' variables that Compose files may interpolate. All others read as unset."""
    start_timeout_seconds: Annotated[int, Field(ge=1, le=86_400)] = 1800
    """How long a sandbox's pods may take to be scheduled, pulled and started. Waiting for quota doesn't count."""
    keep_on_failure: KeepOnFailure | None = None
    """Keep the sandboxes of samples that end in an error, for `evalrun shell`."""


class Logs(Model):
    url: Annotated[str, Field(max_length=1024, pattern=r"^(s3|gs|az)://[^/]+(/.*)?$")] | None = None
    """An `s3://`, `gs://` or `az://` folder for the logs. Without it they stay on the run's volume."""
    secret: ObjectName | None = None
    """A Secret whose keys become the variables that give access to `url`."""


class Storage(Model):
    class_name: ObjectName | None = None
    """The StorageClass of the run's volume. The chart's, then the cluster's default, otherwise."""
    size: Quantity | None = None
    """The size of the run's volume. The chart's otherwise."""


class Gate(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.min) || has(self.max)", "a gate needs min or max"),
            ("!has(self.min) || !has(self.max) || self.min <= self.max", "min can't be above max"),
        )
    )

    metric: Text
    """The metric, such as `accuracy`."""
    min: float | None = None
    """The lowest value that passes."""
    max: float | None = None
    """The highest value that passes."""
    task: Text | None = None
    """Check only this task, by its name in `tasks` or in the log. Every task otherwise."""
    model: Text | None = None
    """Check only this model. Every model otherwise."""
    scorer: Text | None = None
    """Check only this scorer. Every scorer that has the metric otherwise."""
    max_unscored: Annotated[int, Field(ge=0)] = 0
    """How many samples of a log may be errored, unscored or missing."""


class EvalRunSpec(Model):
    """What to run, on which models, and how."""

    source: Source = Source()
    """Where the tasks' code comes from. The parts combine."""
    tasks: list[TaskSpec] = Field(min_length=1, max_length=100)
    """The tasks to run."""
    models: list[ModelName] = Field(min_length=1, max_length=32)
    """The models, as `provider/name`. Each task runs on each model, and each pair gives one log."""
    model_roles: dict[str, ModelName] = Field(default={}, max_length=32)
    """The model for each named role, such as `grader`."""
    model_settings: dict[str, ModelSettings] = Field(default={}, max_length=64)
    """Settings for a model in `models` or `modelRoles`, by its name."""
    options: Options = Options()
    """Other arguments of `inspect_ai.eval()`. One that isn't listed is managed by EvalRun, and is refused."""
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 32
    """Samples at once, over all workers."""
    workers: Annotated[int, Field(ge=1, le=100)] = 1
    """Worker pods. One that is no longer wanted finishes its samples first."""
    runner: Runner = Runner()
    """The worker pods. Their placement, labels and annotations apply to the recorder too."""
    sandbox: Sandbox = Sandbox()
    """The sandbox pods."""
    logs: Logs = Logs()
    """Where the `.eval` files go."""
    storage: Storage = Storage()
    """The run's volume, which holds its buffer and logs."""
    gates: list[Gate] = Field(default=[], max_length=100)
    """Bounds on metrics. The run fails unless all hold."""
    suspend: bool = False
    """Free every pod, and go on when set back to false. Samples in flight start again."""
    cancel: bool = False
    """End the run, and compact what has finished into `cancelled` logs."""
    deadline_seconds: PositiveInt | None = None
    """End the run as `cancel` does, but as a failure, this long after it started."""
