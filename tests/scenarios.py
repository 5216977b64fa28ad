"""Programs that need a process of their own. Run one as ``python scenarios.py NAME [ARGS]``.

Imports are inside the functions, since their order is part of what is tested.
"""

import os
import sys
import time
import warnings

import numpy as np


def threaded_fit(net=None):
    """Work large enough for several threads, checked against the reference."""
    import fastmlp
    import reference
    import tolerances

    if net is None:
        net = fastmlp.Network([64, 200, 200, 8], "tanh", optimizer=fastmlp.SGD(0.01), device="cpu")
    random = np.random.default_rng(0)
    X, y = (random.standard_normal((512, width), np.float32) for width in (64, 8))
    oracle, close = reference.Network.like(net), tolerances.of_training("float32", 3)
    expected = np.array(reference.fit(oracle, reference.Optimizer(0.01), X, y, 3, len(X)))
    tolerances.assert_within(net.fit(X, y, 3, None).loss, expected, close * expected)
    tolerances.assert_within(net.W[1], oracle.W[1], close)
    bound = tolerances.product_error(X, X.T, tolerances.epsilon("float32"))
    tolerances.assert_within(fastmlp.kernels.matmul(X, X.T), reference.product(X, X.T), bound)
    return net


def in_forked_child(function):
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    child = os.fork()
    if child == 0:
        function()  # an exception ends the child with a traceback and status 1
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def working_threads():
    """How many threads use the CPU during a second `threaded_fit`."""

    def cpu_times():  # the clock of a thread is named as pthread_getcpuclockid names it
        return {(t, time.clock_gettime_ns(~int(t) << 3 | 6)) for t in os.listdir("/proc/self/task")}

    threaded_fit()
    before = cpu_times()
    threaded_fit()
    return len(cpu_times() - before)


def peak_mebibytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def fork_after_a_fit():
    net = threaded_fit()
    in_forked_child(lambda: (threaded_fit(net), in_forked_child(threaded_fit)))
    threaded_fit(net)


def fork_while_another_thread_fits():
    import threading

    import fastmlp

    busy, X = fastmlp.Network([64, 200, 64], device="cpu"), np.ones((512, 64))
    started, enough = threading.Event(), threading.Event()
    options = {"epochs": 10**9, "callback": lambda _: started.set() or enough.is_set()}
    thread = threading.Thread(target=busy.fit, args=(X, X), kwargs=options, daemon=True)
    thread.start()
    started.wait()
    for _ in range(3):
        in_forked_child(threaded_fit)
    enough.set()
    thread.join()


def fork_while_another_thread_holds_the_network():
    import signal
    import threading

    net, X = threaded_fit(), np.ones((4, 64))
    paused = threading.Barrier(2)
    options = {"epochs": 1, "callback": lambda _: (paused.wait(), paused.wait())}
    thread = threading.Thread(target=net.fit, args=(X, X[:, :8]), kwargs=options)
    thread.start()
    paused.wait()
    try:
        in_forked_child(lambda: (signal.alarm(60), threaded_fit(net)))
    finally:
        paused.wait()
    thread.join()


def pool_of_workers(kind):
    import multiprocessing

    net = threaded_fit()
    if kind == "joblib":
        import joblib

        results = joblib.Parallel(2)(joblib.delayed(threaded_fit)(net) for _ in range(2))
    else:
        with multiprocessing.get_context(kind).Pool(2) as pool:
            results = pool.map(threaded_fit, [net, net])
    assert [result.steps for result in results] == [6, 6]


def use_pytorch_and_scikit_learn():
    import torch
    from sklearn.cluster import KMeans

    denormals = torch.from_numpy(np.full(2**20, 1e-40, np.float32))
    assert (denormals * 2).numpy().all()  # OpenMP's threads may be ours too, and must not flush
    assert KMeans(2, init=[[0], [9]], n_init=1).fit(np.arange(1000)[:, None] % 10).n_iter_ > 0


def other_libraries_first():
    use_pytorch_and_scikit_learn()
    assert "fastmlp" not in sys.modules
    in_forked_child(threaded_fit)
    threaded_fit()
    use_pytorch_and_scikit_learn()


def other_libraries_last():
    threaded_fit()
    use_pytorch_and_scikit_learn()
    threaded_fit()


def print_threads(when=None):
    """The count that `show_config` gives, and the count used. `when` binds to one core."""
    one_core = {min(os.sched_getaffinity(0))}
    if when == "before import":
        os.sched_setaffinity(0, one_core)
    from fastmlp import _cpu, backends

    if when == "after import":
        os.sched_setaffinity(0, one_core)
    if when == "quota":
        backends.core_quota = lambda: 1
    used = working_threads()
    print(_cpu.thread_count(), used)


def threadpoolctl_limits():
    from fastmlp import _cpu
    from threadpoolctl import threadpool_limits

    default = _cpu.thread_count()
    for limit, used in ((1, [1]), (2, [2]), (7, range(3, 8))):
        with threadpool_limits(limit, "openmp"):
            assert _cpu.thread_count() == limit
            assert working_threads() in used
    assert _cpu.thread_count() == default


def print_config():
    import fastmlp

    threaded_fit()
    fastmlp.show_config()


def print_imported_packages():
    before = set(sys.modules)
    import fastmlp

    fastmlp.Network([1, 1], device="cpu").fit([[1]], [1])
    print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)


def print_growth_over_many_calls():
    import fastmlp

    net, X = fastmlp.Network([4, 8, 4], "tanh", device="cpu"), np.ones((300, 4), np.float32)

    def rounds(count):  # of seven calls
        for i in range(count):
            batch = X[: 1 + i * 7 % len(X)]
            net.train_step(batch, net.predict(batch))
            net.step(net.backward(net.forward(batch), batch))
            net.evaluate(batch, fastmlp.kernels.matmul(batch, X[:4]))
            if i % 20 == 0:
                net.copy().fit(batch, batch, 1)

    rounds(2 * len(X))
    before = peak_mebibytes()
    rounds(100_000 // 7)
    print(peak_mebibytes() - before)


def print_growth_over_long_input():
    """Beyond the predictions themselves."""
    import fastmlp

    net, X = fastmlp.Network([32, 64, 1], device="cpu"), np.ones((2**19, 32), np.float32)

    def use(X):
        net.fit(X, X[:, 0], 1, 1024)
        net.fit(X, X[:, 0], 1, None)
        net.evaluate(X, X[:, 0])
        return net.predict(X)

    use(X[: 2**14])
    before, predictions = peak_mebibytes(), use(X)
    print(peak_mebibytes() - before - predictions.nbytes / 2**20)


def exit_during_a_daemon_threads_call(call):
    import threading

    import fastmlp

    net, X = fastmlp.Network([64, 200, 1], device="cpu"), np.ones((4096, 64), np.float32)
    calls = {"fit": lambda: net.fit(X, X[:, 0]), "matmul": lambda: fastmlp.kernels.matmul(X.T, X)}
    started = threading.Event()

    def forever():
        while True:
            calls[call]()
            started.set()

    threading.Thread(target=forever, daemon=True).start()
    started.wait()
    print("done")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
