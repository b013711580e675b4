"""Whatever is listed here has to keep working in every later release. Add to it; never remove."""

import inspect
from types import SimpleNamespace

import pytest
import typer

import brisknet
from brisknet.__main__ import app
from brisknet.remote.client import Job
from brisknet.server.limits import Limits
from brisknet.server.routes.application import application

PARALLEL = "device parallel cluster n_trials n_members"
OF_LOSSES = "huber_delta quantile tweedie_power focal_gamma max_grad_norm"
SHARED_PARAMETERS = f"""
    {PARALLEL}
    hidden_layer_sizes activation solver alpha batch_size learning_rate learning_rate_init power_t
    max_iter shuffle random_state tol verbose warm_start momentum nesterovs_momentum early_stopping
    validation_fraction beta_1 beta_2 epsilon n_iter_no_change max_fun
    loss output_activation dropout weight_decay precision n_jobs
    max_growth sigmoid_prime_offset split_epsilon restart_after success_error
    {OF_LOSSES}
"""
NET_PARAMETERS = f"""
    {PARALLEL}
    network solver alpha batch_size learning_rate learning_rate_init power_t max_iter shuffle
    random_state tol verbose warm_start momentum nesterovs_momentum early_stopping
    validation_fraction beta_1 beta_2 epsilon n_iter_no_change loss output_activation weight_decay
    precision n_jobs {OF_LOSSES}
"""
NET_MEMBERS = """
    fit partial_fit predict score save export get_params set_params history_ n_features_in_
    feature_names_in_ n_iter_ loss_curve_ loss_ best_loss_ validation_scores_ best_validation_score_
    t_ transform fit_transform set_output get_feature_names_out to_torch layer_names_ parameters_
"""
CASCADE_PARAMETERS = f"""
    {PARALLEL}
    algorithm max_units pool_size activation solver max_iter patience tol alpha siblings
    early_stopping validation_fraction n_iter_no_change success_error output_activation warm_start
    random_state verbose n_jobs drop categorical numeric
"""
TABULAR_PARAMETERS = f"""
    time_limit max_size threshold costs quantile tweedie_power
    loss precision
    {PARALLEL}
    preset hidden_layer_sizes max_iter batch_size learning_rate_init dropout weight_decay n_members
    early_stopping validation_fraction warm_start random_state verbose n_jobs drop categorical
    numeric
"""
CONVNET_PARAMETERS = f"""
    {PARALLEL}
    architecture filters filter_sizes hidden_layer_sizes dropout flip crop solver max_iter
    batch_size learning_rate learning_rate_init momentum weight_decay shuffle early_stopping
    validation_fraction n_iter_no_change warm_start random_state verbose n_jobs class_weight
    precision shift noise
"""
CONVNET_MEMBERS = """
    fit partial_fit predict predict_proba predict_log_proba score save export get_params set_params
    history_ n_features_in_ feature_names_in_ n_iter_ classes_
"""
TABLE_MEMBERS = """
    fit partial_fit predict score save export get_params set_params history_ n_features_in_
    feature_names_in_ n_iter_ columns_
"""
TABULAR_MEMBERS = f"""
    {TABLE_MEMBERS} n_members_ feature_importances_ explain transform fit_transform set_output
    get_feature_names_out
"""
SHARED_MEMBERS = """
    fit partial_fit predict score save export get_params set_params history_ n_features_in_
    feature_names_in_ n_iter_ coefs_ intercepts_ loss_curve_ loss_ best_loss_ validation_scores_
    best_validation_score_ t_ n_layers_ n_outputs_ out_activation_
"""
ESTIMATORS = {
    "MLPClassifier": (
        f"{SHARED_PARAMETERS} class_weight",
        f"{SHARED_MEMBERS} predict_proba predict_log_proba classes_",
    ),
    "MLPRegressor": (SHARED_PARAMETERS, SHARED_MEMBERS),
    "CascadeClassifier": (
        f"{CASCADE_PARAMETERS} class_weight",
        f"{TABLE_MEMBERS} n_units_ predict_proba predict_log_proba classes_",
    ),
    "CascadeRegressor": (CASCADE_PARAMETERS, f"{TABLE_MEMBERS} n_units_"),
    "TabularClassifier": (
        f"{TABULAR_PARAMETERS} class_weight",
        f"{TABULAR_MEMBERS} predict_proba predict_log_proba classes_ threshold_ positive_class_",
    ),
    "TabularRegressor": (TABULAR_PARAMETERS, f"{TABULAR_MEMBERS} predict_quantiles"),
    "ConvNetClassifier": (CONVNET_PARAMETERS, CONVNET_MEMBERS),
    "NetClassifier": (
        f"{NET_PARAMETERS} class_weight",
        f"{NET_MEMBERS} predict_proba predict_log_proba classes_",
    ),
    "NetRegressor": (NET_PARAMETERS, NET_MEMBERS),
}
LAYERS = {
    **dict.fromkeys(
        ("Conv1D", "Conv2D"),
        "(filters, size=3, stride=1, padding=0, *, activation='relu', dilation=1, groups=1)",
    ),
    **dict.fromkeys(
        ("MaxPool1D", "MaxPool2D", "AvgPool1D", "AvgPool2D"), "(size=2, stride=None, padding=0)"
    ),
    **dict.fromkeys(("GlobalAvgPool", "GlobalMaxPool", "Flatten", "Positions"), "()"),
    **dict.fromkeys(("LayerNorm", "RMSNorm"), "(*, epsilon=1e-05)"),
    **dict.fromkeys(("GRU", "LSTM"), "(units, *, sequences=False, bidirectional=False)"),
    "Upsample": "(factor=2)",
    "Reshape": "(shape)",
    "Activation": "(activation)",
    "Embedding": "(tokens, units)",
    "SelfAttention": "(heads=1, *, causal=False, dropout=0.0)",
    "Residual": "(layers, *, shortcut=())",
    "Concat": "(branches)",
    "Shared": "(name, layers)",
    "Frozen": "(layers)",
    "BatchNorm": "(*, activation='identity', momentum=0.1, epsilon=1e-05)",
    "Dropout": "(rate=0.5)",
    "Dense": "(units, *, activation='relu')",
}
MATH = """
    abs clip cos erf exp log log1p max maximum mean minimum relu round sigmoid sign sin softplus
    sqrt square stop_gradient sum tanh where
"""
FIT = (
    "(self, X, y=None, sample_weight=None, *, X_val=None, y_val=None, groups=None, callbacks=None)"
)
SIGNATURES = {
    **{f"{name}.fit": FIT for name in ESTIMATORS},
    **{f"layers.{name}": signature for name, signature in LAYERS.items()},
    "load": "(path, *, norms=None, window=None, normalise=None, output_activation=None)",
    "Windows": (
        "(sequences, window=None, *, label_offset=None, normalise=None, pad=None, bands=None, "
        "labels=None, target=None, per=None)"
    ),
    "Lags": (
        "(series, lags=None, horizon=None, *, target=None, inputs=None, group=None, "
        "difference=None, time=None)"
    ),
    "prune": (
        "(model, X, y=None, sample_weight=None, *, densities=(0.5, 0.3, 0.2, 0.1, 0.05), "
        "domain='spatial', max_iter='auto', tolerance=0.01, X_val=None, y_val=None)"
    ),
    "NetClassifier.transform": "(self, X, layer=None)",
    "NetClassifier.to_torch": "(self, module=None)",
    "read_fann_data": "(path)",
    "Client": "(url, token=None)",
    "Network": "(inputs, outputs, **settings)",
    "CascadeClassifier.export": "(self, path, quantiles=None, *, int8=None, y=None)",
    "TabularRegressor.predict_quantiles": "(self, X, quantiles=(0.05, 0.95))",
    "explain": "(model, data, *, verbose=None, **options)",
    "ops.matmul": "(a, b, out=None, *, alpha=1.0, beta=0.0, n_jobs=None)",
    "train": "(data, target=None, *, verbose=None, **options)",
    "evaluate": "(model, data, *, verbose=None, **options)",
    "sweep": "(data, target=None, *, verbose=None, **options)",
    "ops.conv2d": "(x, w, padding=0, stride=1, algorithm='auto', *, n_jobs=None)",
    "ops.convolve": "(a, v, mode='full', *, n_jobs=None)",
    "MLPClassifier.partial_fit": "(self, X, y=None, sample_weight=None, classes=None)",
    "MLPRegressor.partial_fit": "(self, X, y=None, sample_weight=None)",
    "Forecaster.fit": "(self, frame, y=None)",
    "Forecaster.predict": "(self, frame=None, future=None, *, levels=None)",
    "Forecaster.backtest": "(self, frame, origins=3, every=None)",
    "Forecaster.plot": "(self, path, frame=None, future=None, *, series=())",
    "MLPRegressor.save": "(self, path)",
}
FILE_OPTIONS = """
    --sep --decimal --thousands --skip-rows --no-header --encoding --sheet --missing --date-order
"""
TRAINING_OPTIONS = f"""
    data --target --output -o --model --task --drop --test --hidden --activation
    --output-activation --loss --solver --epochs --batch-size --learning-rate --schedule
    --dropout --weight-decay --validation --seed --threads --json --alpha --success-error
    --huber-delta --quantile --tweedie-power --focal-gamma --max-grad-norm --precision
    --restart-after --algorithm --max-units --pool-size --siblings --preset --members --labels
    --test-labels --categorical --numeric --group --resume --momentum --filters --filter-sizes
    --flip --crop
    --shift --noise --image-size --window --label-offset --normalise --norms --pad --bands --lags
    --horizon --known --levels
    --difference --parallel --cluster --trials --device --sample-weight --class-weight
    --test-format --time --time-limit --max-size --threshold --costs
    {FILE_OPTIONS}
"""
COMMANDS = {
    "train": f"{TRAINING_OPTIONS} --server --workers --force --hold-out --cv",
    "sweep": f"""
        {TRAINING_OPTIONS} --vary --random --hold-out --plot --best --metric
        --server --workers --force
    """,
    "plan": f"""
        {TRAINING_OPTIONS.replace("--output -o", "").replace("--resume", "")}
        --net --rows --workers --mcups --latency --bandwidth --memory --plot --force
    """,
    "predict": f"""
        model data --output -o --probabilities --per --pad --threads --device --force {FILE_OPTIONS}
        --interval --contributions --keep --future
    """,
    "forecast": f"""
        model data --future --levels --output -o --plot --series --threads --device --force
        {FILE_OPTIONS}
    """,
    "backtest": f"""
        model data --origins --every --output -o --threads --device --json --force {FILE_OPTIONS}
    """,
    "evaluate": f"model data --target --labels --threads --device --json {FILE_OPTIONS}",
    "explain": f"""
        model data --target --labels --rows --plot --force --threads --device --json {FILE_OPTIONS}
    """,
    "inspect": f"model --plot --data --json --force {FILE_OPTIONS}",
    "prune": f"""
        model data --target --labels --test --test-labels --densities --domain --epochs --tolerance
        --output -o --plot --threads --device --json --force {FILE_OPTIONS}
    """,
    "serve": """
        --port --folder --host --certificate --plain-http --workers --worker-port --cluster
        --max-upload --max-weights --max-queue --max-memory
    """,
    "worker": "address --workers",
    "export": f"model file --int8 --labels --interval --json --force {FILE_OPTIONS}",
    "import": "weights --norms --window --normalise --output-activation --output -o --force",
    "tune": f"""
        data --budget --net --image --batch-size --target --batch-sizes --error --plot --task --drop
        --hidden --activation --loss --solver --epochs --learning-rate --seed --threads --json
        --labels --window --bands --force {FILE_OPTIONS}
    """,
}
MEMBERS = {  # None stands for a property
    brisknet.Client: {
        "status": "(self)",
        "upload": "(self, path)",
        "train": "(self, data, target=None, *, workers=None, **options)",
        "sweep": "(self, data, *, workers=None, **options)",
        "job": "(self, id)",
        "jobs": "(self)",
        "network": "(self, name, inputs=None, outputs=None, **settings)",
        "networks": "(self)",
        "delete_network": "(self, name)",
    },
    Job: {
        "state": None,
        "result": None,
        "status": "(self)",
        "events": "(self)",
        "wait": "(self, timeout=None, *, verbose=False)",
        "cancel": "(self)",
        "delete": "(self)",
        "download": "(self, path)",
        "export": "(self, path, **options)",
        "model": "(self)",
        "predict": "(self, data, output, **options)",
    },
    brisknet.Network: {
        "get_topology": "(self)",
        "set_topology": "(self, **changes)",
        "get_parameters": "(self)",
        "set_parameters": "(self, **changes)",
        "get_weights": "(self)",
        "set_weights": "(self, weights)",
        "get_data": "(self)",
        "set_data": "(self, X=None, y=None)",
        "get_ranges": "(self)",
        "set_ranges": "(self, *, training=None, test=None)",
        "unit_values": "(self, rows=None)",
        "initialise": "(self, random_state=None)",
        "train": "(self, epochs, *, success_error=None)",
        "test": "(self)",
        "save": "(self, path)",
        "model": "(self)",
    },
}
LOADED = {
    "mlp": (
        "hidden_layer_sizes activation output_activation",
        """
        loss solver alpha batch_size learning_rate learning_rate_init power_t max_iter shuffle
        random_state tol momentum nesterovs_momentum beta_1 beta_2 epsilon n_iter_no_change dropout
        weight_decay max_growth sigmoid_prime_offset split_epsilon restart_after n_jobs
        huber_delta quantile tweedie_power focal_gamma max_grad_norm precision
        """,
    ),
    "cascade": (
        "units output_activation",
        """
        algorithm max_units pool_size activation solver max_iter patience tol alpha siblings
        random_state n_jobs
        """,
    ),
}
ROUTES = {
    "/status": "GET",
    "/files": "GET POST",
    "/files/{file}": "DELETE",
    "/files/{file}/columns": "POST",
    "/jobs": "GET POST",
    "/jobs/preview": "POST",
    "/jobs/{job}": "GET DELETE",
    "/jobs/{job}/events": "GET",
    "/jobs/{job}/cancel": "POST",
    "/jobs/{job}/model": "GET",
    "/jobs/{job}/predictions": "POST",
    "/jobs/{job}/export": "POST",
    "/jobs/{job}/review": "GET",
    "/jobs/{job}/table": "GET",
    "/jobs/{job}/plot": "GET",
    "/networks": "GET POST",
    "/networks/{name}": "DELETE",
    "/networks/{name}/topology": "GET PATCH",
    "/networks/{name}/parameters": "GET PATCH",
    "/networks/{name}/weights": "GET PUT",
    "/networks/{name}/data": "GET PUT",
    "/networks/{name}/ranges": "GET PATCH",
    "/networks/{name}/unit-values": "GET",
    "/networks/{name}/initialise": "POST",
    "/networks/{name}/train": "POST",
    "/networks/{name}/test": "POST",
    "/networks/{name}/model": "GET",
}


def bare_signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def test_names():
    errors = {"BrisknetError", "BrisknetWarning", "DivergenceError", "ModelFileError"}
    others = {"Client", "Lags", "Windows", "layers", "load", "ops", "prune", "read_fann_data"}
    others |= {"Forecaster", "train", "evaluate", "explain", "sweep", "math"}
    assert set(brisknet.__all__) == {"Network", *others, *errors, *ESTIMATORS}
    assert all(getattr(brisknet, name) for name in brisknet.__all__)
    assert set(brisknet.ops.__all__) == {"conv2d", "convolve", "matmul"}
    assert set(brisknet.layers.__all__) == set(LAYERS)
    assert set(brisknet.math.__all__) == set(MATH.split())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(name):
    estimator, (parameters, members) = getattr(brisknet, name), ESTIMATORS[name]
    assert set(estimator().get_params()) == set(parameters.split())
    offered = {
        each
        for each in dir(estimator)
        if not each.startswith("_") and "request" not in each and "routing" not in each
    }
    offered -= {"family"}  # of the settings, and not for users
    assert offered - set(parameters.split()) == set(members.split())


@pytest.mark.parametrize("path", SIGNATURES)
def test_signatures(path):
    function = brisknet
    for name in path.split("."):
        function = getattr(function, name)
    assert bare_signature(function) == SIGNATURES[path]


@pytest.mark.parametrize("kind", MEMBERS)
def test_members(kind):
    offered = {
        name: None if isinstance(each, property) else bare_signature(each)
        for name, each in inspect.getmembers(kind)
        if not name.startswith("_")
    }
    assert offered == MEMBERS[kind]
    assert Job(None, 7).id == 7


@pytest.mark.parametrize("model", LOADED)
def test_what_describes_a_loaded_network(model):
    network, (topology, parameters) = brisknet.Network(2, 1, model=model), LOADED[model]
    assert set(network.get_topology()) == {"model", "task", "inputs", "outputs", *topology.split()}
    assert set(network.get_parameters()) == set(parameters.split())


def test_routes():
    services = SimpleNamespace(store=SimpleNamespace(limits=Limits()))
    paths = application(services, "token").openapi()["paths"]
    offered = {path: {each.upper() for each in methods} for path, methods in paths.items()}
    assert offered == {f"/api{path}": set(methods.split()) for path, methods in ROUTES.items()}


def test_commands():
    offered = {
        name: {spelling for each in command.params for spelling in each.opts}
        for name, command in typer.main.get_command(app).commands.items()
    }
    assert offered == {name: set(options.split()) for name, options in COMMANDS.items()}
