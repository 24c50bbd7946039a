"""What counts as evidence, and what does not."""

import numpy as np
import pytest
import tensorflow as tf

import tfinspect
from tests.graphs import export, inputs, layer, net, save, session_of, sources, v1, variable

pytestmark = pytest.mark.usefixtures("here")


def check(before, after, with_graph=True, **options):
    save(before, write_meta_graph=with_graph)
    return tfinspect.check("old", export(after), **options)


def statuses(report):
    return [str(row.status) for row in report.variables if row.role == "weight"]


def chain(*activations, order=None):
    def build():
        layers = {number: layer(4, 4) for number in order or range(len(activations))}
        x = inputs()
        for number, activation in enumerate(activations):
            x = getattr(tf.nn, activation)(layers[number](x))
        layer(4, 2)(x)

    return build


def twins(combine, swapped=False):
    def build():
        x, layers = inputs(), [layer(4, 4), layer(4, 4)]
        combine(*(each(x) for each in layers[:: -1 if swapped else 1]))

    return build


def test_look_alike_insertion_is_ambiguous_until_one_answer_settles_it():
    report = check(chain("relu", "relu"), chain("relu", "relu", "relu"))
    assert statuses(report) == ["ambiguous"] * 6 + ["moved"] * 2
    assert report.variables[2].candidates == ("Variable", "Variable_2")
    assert "--new" in report.advice and "--by-order" not in report.advice and "=Variable" not in report.advice
    assert statuses(tfinspect.check("old", "new.meta", new="Variable_2")) == ["ok", "ok", "new", "new"] + ["moved"] * 4
    assert statuses(tfinspect.check("old", "new.meta", map="Variable_2=Variable"))[:4] == [
        "new",
        "new",
        "moved",
        "moved",
    ]


def test_layers_that_changed_places_or_activations_are_ambiguous():
    assert statuses(check(chain("relu", "tanh"), chain("tanh", "relu")))[:4] == ["ambiguous"] * 4


def test_one_changed_activation_could_be_a_new_layer_only_beside_another_edit():
    assert check(chain("relu", "relu"), chain("relu", "elu")).verdict == "right"
    reordered = tfinspect.check("old", export(chain("relu", "elu", order=(1, 0))))
    assert statuses(reordered)[2:] == ["ambiguous"] * 2 + ["ok"] * 2
    swept = tfinspect.check("old", export(chain("elu", "elu", order=(1, 0))))
    assert statuses(swept) == ["moved"] * 4 + ["ok"] * 2


def test_matches_that_rest_on_alignment_are_shown(cli):
    report = check(chain("relu", "tanh", "elu", "selu"), chain("relu", "softsign", "tanh", "elu"))
    assert statuses(report) == ["ok"] * 2 + ["new"] * 2 + ["moved"] * 4 + ["ok"] * 2
    words = cli("check", "old", "new.meta").words
    assert "Variable_9 [2] ok" in words and "the sources of 8 weights rest on how the two wirings align" in words


def test_branches_of_a_sum_keep_the_stock_assignment():
    assert check(twins(tf.add), twins(tf.add, swapped=True)).verdict == "right"


@pytest.mark.parametrize(
    "combine",
    [
        tf.subtract,
        lambda a, b: tf.concat([a, b], 1),
        lambda a, b: 0.3 * a + 0.7 * b,
        lambda a, b: (tf.identity(a, name="policy"), tf.identity(b, name="value")),
        lambda a, b: (tf.nn.softmax(a), tf.square(b)),
    ],
)
def test_branches_that_differ_only_in_their_use(combine):
    assert sources(check(twins(combine), twins(combine, swapped=True)))["Variable"] == "Variable_2"


def test_unnamed_twin_outputs_are_not_interchangeable():
    assert check(twins(lambda a, b: None), twins(lambda a, b: None, swapped=True)).verdict == "unsure"
    assert check(twins(lambda a, b: None), twins(lambda a, b: None)).verdict == "right"


def test_towers_follow_their_named_inputs():
    def towers(*names):
        return lambda: layer(8, 1)(tf.concat([layer(4, 4)(inputs(name=name)) for name in names], 1))

    assert sources(check(towers("user", "item"), towers("item", "user")))["Variable_2"] == "Variable_4"


def test_a_chosen_name_outweighs_the_wiring_and_the_report_says_so():
    report = check(net(names=("a", "b", "head")), net(names=("b", "a", "head")))
    assert report.verdict == "right"
    assert "wired differently" in report.notes[0]


def test_repeated_names_count_as_generated():
    def build(order):
        weights = {number: variable(4, 4, name="weights") for number in order}
        tf.nn.relu(inputs() @ weights[0]) @ weights[1]

    assert sources(check(lambda: build((0, 1)), lambda: build((1, 0)))) == {
        "weights": "weights_1",
        "weights_1": "weights",
    }


def test_a_chosen_scope_settles_what_the_wiring_cannot():
    def build(*scopes):
        x = inputs()
        for scope in scopes:
            with tf.name_scope(scope):
                x = tf.nn.relu(layer(4, 4)(x))

    assert statuses(check(lambda: build("a", "c"), lambda: build("a", "b", "c"))) == [
        "ok",
        "ok",
        "new",
        "new",
        "ok",
        "ok",
    ]


def test_regression_on_constants():
    def build(order):
        weights = {name: variable(1) for name in order}
        tf.reduce_mean(tf.square(weights["w"] * np.float32([1, 2, 3]) + weights["b"] - np.float32([2, 4, 6])))

    assert sources(check(lambda: build("wb"), lambda: build("bw")))["Variable"] == "Variable_1"


def test_variables_that_nothing_uses():
    def unused(*values):
        return lambda: [v1.Variable(value) for value in values]

    assert sources(check(unused([[1.0, 2]], [3.0]), unused([0.0], [[0.0, 0]])))["Variable"] == "Variable_1"
    assert sources(check(unused([1.0], [2.0]), unused([2.0], [1.0])))["Variable"] == "Variable_1"
    assert check(unused([1.0], [2.0]), unused([0.0], [0.0])).verdict == "unsure"


def test_function_calls_are_looked_through():
    def called():
        layers = [layer(4, 4), layer(4, 4), layer(4, 3)]
        tf.function(lambda x: layers[2](tf.tanh(tf.function(layers[0])(tf.nn.relu(layers[1](x))))))(inputs())

    assert sources(check(net(), called))["Variable"] == "Variable_2"


def test_gradients_are_found_whatever_they_are_called(here):
    save(net(optimizer=v1.train.AdamOptimizer))
    with session_of(net(order=(1, 0, 2), optimizer=v1.train.AdamOptimizer)) as (session, _):
        text = str(session.graph.as_graph_def())
    (here / "new.pbtxt").write_text(text.replace("gradients", "g").replace("_grad", "_x").replace("grad_ys", "y"))
    assert statuses(tfinspect.check("old", "new.pbtxt")) == ["moved"] * 4 + ["ok"] * 2


def test_without_a_graph_shapes_settle_what_they_can():
    report = check(net(), net(order=(0, 1, 2)), with_graph=False)
    assert (report.verdict, statuses(report)) == ("unsure", ["ambiguous"] * 4 + ["ok"] * 2)
    assert tfinspect.check("old", "new.meta", by_order=True).verdict == "right"
    assert tfinspect.check("old", "new.meta", map="*=*").verdict == "right"
    assert sources(tfinspect.check("old", export(net(order=(2, 0, 1)))))["Variable"] == "Variable_4"


def log_graph(build, suffix):
    with session_of(build) as (session, _):
        v1.summary.FileWriter("old", session.graph, filename_suffix=suffix).close()


def test_graph_from_the_event_files_unless_they_disagree():
    log_graph(net(), ".a")
    assert check(net(), net(order=(1, 0, 2)), with_graph=False).verdict == "wrong"
    log_graph(net(order=(1, 0, 2)), ".b")
    report = tfinspect.check("old", "new.meta")
    assert report.verdict == "unsure" and "Several different graphs" in report.notes[0]
    assert tfinspect.check("old", "new.meta", saved_graph=export(net(), "true.meta")).verdict == "wrong"


def test_a_meta_file_from_another_model_is_not_trusted():
    save(net(), write_meta_graph=False)
    export(net(classes=9), "old/model.ckpt.meta")
    report = tfinspect.check("old", export(net()))
    assert report.verdict == "unsure" and "did not write this checkpoint" in report.notes[0]


def test_deep_chain_needs_no_recursion():
    depth = 400
    report = check(chain(*["relu"] * depth), chain(*["relu"] * depth, order=range(depth)[::-1]))
    assert sources(report)["Variable"] == f"Variable_{2 * depth - 2}"


def test_two_optimizers_on_one_weight_are_known_by_what_they_train():
    def build(warm_up):
        loss = tf.reduce_mean(layer(4, 2, "head")(tf.nn.relu(layer(4, 4, "body")(inputs()))))
        for variables in [v1.trainable_variables("head")] * warm_up + [None]:
            v1.train.AdamOptimizer().minimize(loss, var_list=variables)

    found = sources(check(lambda: build(True), lambda: build(False)))
    assert [found[name] for name in ("head/kernel/Adam_1", "body/kernel/Adam_1", "beta1_power")] == [
        "head/kernel/Adam_3",
        "body/kernel/Adam_1",
        "beta1_power_1",
    ]


def test_scalars_with_two_chosen_names_are_not_paired_by_shape():
    def build(name):
        return lambda: (net()(), v1.Variable(0.0, name=name, trainable=False))

    assert statuses(check(build("best_loss"), build("temperature")))[-1] == "ambiguous"


def test_the_step_counter_is_known_by_its_optimizer():
    def build(position):
        counters = [v1.Variable(0, trainable=False) for _ in range(2)]
        v1.train.GradientDescentOptimizer(0.1).minimize(
            tf.reduce_mean(layer(4, 2, "head")(inputs())), counters[position]
        )

    assert sources(check(lambda: build(0), lambda: build(1)))["Variable_1"] == "Variable"


@pytest.mark.parametrize(("labels", "expected"), [("bc", ["moved"] * 2 + ["ambiguous"] * 2), ("b", ["moved"] * 2)])
def test_heads_follow_their_named_labels_and_none_is_paired_by_elimination(labels, expected):
    def build(names):
        x = inputs()
        tf.add_n([tf.reduce_mean(tf.square(layer(4, 2)(x) - inputs(2, f"y_{name}"))) for name in names])

    assert statuses(check(lambda: build("ab"), lambda: build(labels))) == expected


def test_a_block_added_and_another_removed_is_not_taken_for_two_changed_blocks():
    def residual(*projected):
        def build():
            x = layer(4, 4)(inputs())
            for has_projection in projected:
                y = layer(4, 4)(tf.tanh(layer(4, 4)(x)))
                x = tf.nn.relu(y + (layer(4, 4)(x) if has_projection else x))
            layer(4, 2)(x)

        return build

    report = check(residual(False, True, False, False), residual(False, False, True, False))
    assert set(statuses(report)[6:-2]) == {"ambiguous"}
    assert "ambiguous" not in statuses(check(residual(False, False), residual(False, True)))[:6]
    assert set(statuses(check(residual(False, True), residual(True, True)))[2:-2]) == {"ambiguous"}


def test_a_block_is_no_surer_than_its_layer_with_another_activation():
    def residual(*activations, classes=2):
        def build():
            x = layer(4, 4)(inputs())
            for activation in activations:
                x = tf.nn.relu(x + layer(4, 4)(activation(layer(4, 4)(x))))
            layer(4, classes)(x)

        return build

    report = check(residual(tf.tanh, tf.sigmoid, tf.tanh), residual(tf.tanh, tf.nn.elu, tf.tanh, classes=3))
    assert statuses(report) == ["ok"] * 6 + ["ambiguous"] * 4 + ["ok"] * 4 + ["reshaped"] * 2


def numbered(*layers):
    def build():
        x = inputs()
        for number, activation in layers:
            x = getattr(tf.nn, activation)(layer(4, 4, f"fc{number}")(x))
        layer(4, 2, "head")(x)

    return build


def test_chosen_names_that_were_numbered_afresh_are_ambiguous():
    before = numbered((1, "relu"), (2, "tanh"), (3, "elu"))
    report = check(before, numbered((1, "relu"), (2, "softsign"), (3, "tanh"), (4, "elu")))
    assert statuses(report) == ["ok"] * 2 + ["ambiguous"] * 6 + ["ok"] * 2
    assert report.variables[4].candidates == ("fc3/kernel", "fc2/kernel")
    assert "numbered afresh" in report.causes[-1].text
    kept = tfinspect.check("old", export(numbered((1, "relu"), (4, "softsign"), (2, "tanh"), (3, "elu"))))
    assert statuses(kept) == ["ok"] * 2 + ["new"] * 2 + ["ok"] * 6


def test_the_bias_of_a_dilated_convolution_is_no_surer_than_its_kernel():
    def build(*rates):
        x = v1.placeholder(tf.float32, [None, 8, 8, 2])
        branches = [tf.nn.atrous_conv2d(x, variable(3, 3, 2, 2), rate, "SAME") + variable(2) for rate in rates]
        layer(2, 3)(tf.reduce_mean(tf.add_n(list(map(tf.nn.relu, branches))), [1, 2]))

    found = sources(check(lambda: build(2, 4), lambda: build(4, 8)))
    assert [found[name] for name in ("Variable", "Variable_2", "Variable_3")] == ["Variable_2", None, None]


def test_batch_norm_that_loses_its_training_branch():
    def build(switched):
        x, training = inputs(), v1.placeholder(tf.bool, [])
        for _ in range(2):
            x = x @ variable(4, 4)
            gamma, beta, mean, variance = (variable(4) for _ in range(4))

            def normalized(statistics=(mean, variance), x=x, beta=beta, gamma=gamma):
                return tf.nn.batch_normalization(x, *statistics, beta, gamma, 1e-3)

            x = tf.nn.relu(
                tf.cond(training, lambda x=x: normalized(tf.nn.moments(x, [0])), normalized)
                if switched
                else normalized()
            )
        out = layer(4, 2)(x)
        if switched:
            v1.train.AdamOptimizer().minimize(tf.reduce_mean(out))

    assert check(lambda: build(True), lambda: build(False)).verdict == "right"


def test_one_step_of_a_cell_that_was_unrolled():
    def build(order, steps):
        gates = {name: (variable(4, 6), variable(6, 6), variable(6)) for name in order}
        x, h = inputs(), inputs(6, "h")
        for _ in range(steps):
            update, reset = (tf.sigmoid(x @ w + h @ u + b) for w, u, b in (gates["z"], gates["r"]))
            w, u, b = gates["h"]
            h = (1 - update) * h + update * tf.tanh(x @ w + (reset * h) @ u + b)
        layer(6, 3)(h)

    found = sources(check(lambda: build("zrh", 4), lambda: build("rzh", 1)))
    assert [found[f"Variable_{number}"] for number in range(1, 9)] == [
        f"Variable_{n}".removesuffix("_0") for n in (4, 5, 0, 1, 2, 6, 7, 8)
    ]
