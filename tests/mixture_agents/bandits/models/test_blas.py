import threadpoolctl

from mixture_agents.bandits.models import blas


def threads():
    return {each["num_threads"] for each in blas._pools().select(user_api="blas").info()}


def test_the_limit_holds_until_the_last_of_two_overlapping_users_leaves():
    with threadpoolctl.threadpool_limits(2, "blas"):
        first, second = blas.one_thread(), blas.one_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == {2}
