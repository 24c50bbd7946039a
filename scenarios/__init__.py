"""The bundled scenarios, installed as `tfinspect.scenarios`. Each file is one model, written to be read as a lesson."""

IN_ORDER = (
    "basics",
    "two_layer",
    "asymmetric_loss",
    "activations",
    "softmax",
    "mlp",
    "dropout",
    "cnn",
    "lstm",
    "saver",
    "fine_tune",
    "port",
    "auto_naming",
)
