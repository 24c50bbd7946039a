"""What the speed benchmark runs: pairs of whole processes, in the folder of inputs."""

import os
import sys

from tensorboard_data_server import server_binary

TFINSPECT = os.path.join(os.path.dirname(sys.executable), "tfinspect")
# TensorFlow imports these if they are installed. Hiding them lets it start as fast as it can.
PEER = (
    "import sys; sys.modules.update(dict.fromkeys(['keras', 'tf_keras', 'scipy', 'sklearn', 'pandas', "
    "'jax']))\nimport numpy as np, tensorflow as tf\nv1 = tf.compat.v1\n"
)
LIST = "for name, shape in tf.train.list_variables({!r}): print(name, shape)"
RESTORE = """
with tf.Graph().as_default(), v1.Session() as session:
    try:
        v1.train.import_meta_graph("edited.meta").restore(session, "resnet")
    except tf.errors.OpError as error:
        print(type(error).__name__)
"""
PREDICT_TWICE = """
import keras, numpy as np
for _ in range(2):
    keras.models.load_model("resnet50.keras").predict(np.ones((2, 224, 224, 3)))
"""
RENAME = """
reader = tf.train.load_checkpoint("large")
names = list(reader.get_variable_to_shape_map())
tf.raw_ops.SaveV2(prefix="out/peer", tensor_names=["tower/" + name for name in names],
                  shape_and_slices=[""] * len(names), tensors=[reader.get_tensor(name) for name in names])
"""
STATS = """
reader = tf.train.load_checkpoint("large")
for name in reader.get_variable_to_shape_map():
    x = reader.get_tensor(name)
    print(name, x.min(), x.max(), x.mean(dtype=np.float64), x.std(dtype=np.float64),
          (x == 0).sum(), np.isnan(x).sum(), np.isinf(x).sum())
"""
DIFF = """
before, after = tf.train.load_checkpoint("large"), tf.train.load_checkpoint("tuned")
for name in before.get_variable_to_shape_map():
    a, b = before.get_tensor(name), after.get_tensor(name)
    print(name, np.linalg.norm(b - a) / np.linalg.norm(a), np.abs(b - a).max())
"""
LOAD_WEIGHTS = """
import keras
try:
    keras.saving.load_model("new_head.keras").load_weights("resnet50.weights.h5")
except ValueError as error:
    print(type(error).__name__)
"""
RESNET = "import keras, tfinspect\nmodel = keras.applications.ResNet50(weights=None)\n"


def ours(arguments):
    return [TFINSPECT, *arguments.split()]


def python(code):
    return [sys.executable, "-c", code]


def call(expression):
    return python(f"import tfinspect\ntfinspect.{expression}")


def peer(code):
    return python(PEER + code)


def rust_loader(logdir):
    return [server_binary(), *f"--logdir {logdir} --host 127.0.0.1 --port 0 --reload once --checksum --verbose".split()]


def read_scalars(logdir, points):
    return python(
        f"import tfinspect\nruns = tfinspect.read_scalars({logdir!r}).values()\n"
        f"assert sum(len(series.step) for run in runs for series in run.values()) == {points}"
    )


FIX = ours("fix large tower.meta -o out/ours")
BESIDE_PEERS = {
    "`ls`, 300 tensors": (ours("ls small"), peer(LIST.format("small"))),
    "`ls`, 100,000 tensors": (ours("ls many"), peer(LIST.format("many"))),
    "`check`, a small residual net": (ours("check resnet edited.meta"), peer(RESTORE)),
    "`stats`, 1.3 GB": (ours("stats large"), peer(STATS)),
    "`diff`, two of 1.3 GB": (ours("diff large tuned"), peer(DIFF)),
    "`fix`, renaming in 1.3 GB": (FIX, peer(RENAME)),
    "the same, beside `cp`": (FIX, ["cp", "large.data-00000-of-00001", "out/copy"]),
    "`read_scalars`, a million points": (read_scalars("logs", 10**6), rust_loader("logs")),
    "`check`, ResNet50 with a new head": (ours("check resnet50.weights.h5 new_head.keras"), python(LOAD_WEIGHTS)),
    "`restore`, a live ResNet50": (
        python(RESNET + "tfinspect.restore('resnet50.weights.h5', model)"),
        python(RESNET + "model.load_weights('resnet50.weights.h5')"),
    ),
    "`trace`, two ResNet50s": (ours("trace resnet50.keras resnet50.keras"), python(PREDICT_TWICE)),
    "`verify`, a live ResNet50": (
        python(RESNET + "tfinspect.verify('resnet50.weights.h5', model)"),
        python(RESNET + "model.load_weights('resnet50.weights.h5')"),
    ),
}
COMMAND_AND_CALL = {
    job: (ours(arguments), call(expression))
    for job, arguments, expression in (
        ("`ls`, a small residual net", "ls resnet", "ls('resnet')"),
        ("`ls --json`, 100,000 tensors", "ls many --json", "ls('many')"),
        ("`check`, 1.3 GB verified", "check large tower.meta", "check('large', 'tower.meta')"),
        ("`show` and `open`, 16 MB of 1.3 GB", "show large layer7/w", "open('large')['layer7/w']"),
        ("`export`, 1.3 GB", "export large -o out/w.safetensors", "export('large', 'out/w.safetensors')"),
        ("`graph`, a small residual net", "graph resnet", "graph('resnet')"),
        ("`graph --node`, the same", "graph resnet --node Mean", "follow('resnet', 'Mean')"),
        (
            "`graph --compare`, the same",
            "graph resnet --compare edited.meta",
            "compare_graphs('resnet', 'edited.meta')",
        ),
        ("`logs`, a million points", "logs logs", "logs('logs')"),
        ("`logs --clean`, the same", "logs logs --clean out/clean", "clean_logs('logs', 'out/clean')"),
        ("`scalars`, the same", "scalars logs", "read_scalars('logs')"),
        *(
            (f"`{command}`, ResNet50 as `{ending}`", f"{command} resnet50{ending}", f"{command}('resnet50{ending}')")
            for command in ("ls", "stats")
            for ending in (".weights.h5", ".keras", ".h5")
        ),
        ("`graph`, ResNet50", "graph resnet50.keras", "graph('resnet50.keras')"),
        ("`diff`, `.h5` and `.keras`", "diff resnet50.h5 resnet50.keras", "diff('resnet50.h5', 'resnet50.keras')"),
        (
            "`fix`, `.h5` to `.weights.h5`",
            "fix resnet50.h5 new_head.keras -o out/w.weights.h5",
            "fix('resnet50.h5', 'new_head.keras', 'out/w.weights.h5')",
        ),
    )
}


def at_both_sizes(arguments):
    """A command on the inputs in `tenth/` and in `scale/`; `@` stands for that folder."""
    return tuple(ours(arguments.replace("@", f"{folder}/")) for folder in ("tenth", "scale"))


AT_SCALE = {
    "`check`, 100,000 nodes: 1,000 trained layers, one inserted": at_both_sizes("check @trained @trained.meta"),
    "`check`, 3,600 look-alike layers, one inserted": at_both_sizes("check @deep @deep.meta"),
    "`check`, the same with no saved graph": at_both_sizes("check @bare @deep.meta"),
    "`check`, 3,600 look-alike branches": at_both_sizes("check @wide @wide.meta"),
    "`graph`, 100,000 nodes": at_both_sizes("graph @deep"),
    "`graph --compare`, the same": at_both_sizes("graph @deep --compare @deep.meta"),
    "`stats`, one 4 GB tensor": at_both_sizes("stats @huge"),
    "`diff`, the same": at_both_sizes("diff @huge @huge_tuned"),
    "`fix`, the same": at_both_sizes("fix @huge @huge_tower.meta -o out/ours"),
    "`export`, the same": at_both_sizes("export @huge -o out/w.safetensors"),
    "`read_scalars`, ten million events": (read_scalars("tenth/long", 10**6), read_scalars("scale/long", 10**7)),
    "`logs`, the same": at_both_sizes("logs @long"),
    "`logs`, 1,000 runs": at_both_sizes("logs @runs"),
    "`logs`, 1 GB of images": at_both_sizes("logs @images"),
}
