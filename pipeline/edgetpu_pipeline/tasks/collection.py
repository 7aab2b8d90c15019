"""All tasks, for `invoke` and `edgetpu-pipeline` alike."""

from invoke.collection import Collection

from edgetpu_pipeline.tasks.benchmark import benchmark
from edgetpu_pipeline.tasks.build import build_edgetpu
from edgetpu_pipeline.tasks.deploy import deploy, rollback
from edgetpu_pipeline.tasks.diagnose import diagnose
from edgetpu_pipeline.tasks.doctor import doctor
from edgetpu_pipeline.tasks.evaluate import evaluate
from edgetpu_pipeline.tasks.init import init
from edgetpu_pipeline.tasks.inspect import inspect
from edgetpu_pipeline.tasks.install_compiler import install_compiler
from edgetpu_pipeline.tasks.regress import regress

namespace = Collection(
    build_edgetpu, inspect, diagnose, evaluate, benchmark, deploy, rollback, regress, init, doctor, install_compiler
)
