import shutil
import subprocess
import sys

import pytest

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.load import import_model
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support.demo import demo_recipe

ADD_A_WRITER = """
import sys
from pathlib import Path
from edgetpu_pipeline.importers.tensorflow.conversion import start_tensorflow
start_tensorflow(whole=False)
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

file, marker, root = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
model = SavedModel.FromString(file.read_bytes())
graph = model.meta_graphs[0]
text = graph.graph_def.node.add(name="text", op="Const")
text.attr["dtype"].type = text.attr["value"].tensor.dtype = 7
text.attr["value"].tensor.string_val.append(marker.encode())
graph.graph_def.node.add(name="writer", op="WriteFile", input=["text", "text"])
if root == "initializer":
    graph.signature_def["__saved_model_init_op"].outputs["__saved_model_init_op"].name = "writer"
else:
    restore = graph.saver_def.restore_op_name.partition(":")[0]
    next(node for node in graph.graph_def.node if node.name == restore).input.append("^writer")
file.write_bytes(model.SerializeToString())
"""


@pytest.mark.parametrize("root", ["initializer", "restore"])
def test_a_saved_model_writes_no_file_as_it_is_loaded(tmp_path, root):
    model, marker = shutil.copytree(demo_recipe() / "saved_model", tmp_path / "model"), tmp_path / "marker"
    subprocess.run([sys.executable, "-c", ADD_A_WRITER, model / "saved_model.pb", marker, root], check=True)
    with pytest.raises(InputError, match=r"WriteFile.*--trust-code"):
        import_model(Recipe(model=model))
    assert not marker.exists()
