"""All tasks, for `invoke` and `edgetpu-pipeline` alike."""

from invoke.collection import Collection

from edgetpu_pipeline.tasks.adopt import adopt
from edgetpu_pipeline.tasks.analysis import diagnose, evaluate, inspect
from edgetpu_pipeline.tasks.board import benchmark, deploy, rollback
from edgetpu_pipeline.tasks.build import build_edgetpu
from edgetpu_pipeline.tasks.predict import predict
from edgetpu_pipeline.tasks.regress import regress
from edgetpu_pipeline.tasks.selftest import selftest
from edgetpu_pipeline.tasks.setup import doctor, init, install_compiler
from edgetpu_pipeline.tasks.sweep import sweep

namespace = Collection(
    build_edgetpu,
    inspect,
    diagnose,
    evaluate,
    predict,
    adopt,
    sweep,
    benchmark,
    deploy,
    rollback,
    regress,
    init,
    doctor,
    selftest,
    install_compiler,
)
