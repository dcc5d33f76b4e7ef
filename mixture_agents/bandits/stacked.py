"""The sub-agents that build on the others' predictions, by the names that users and gin give.

They are no TF-Agents agents, which each act alone, so only a `Bandit` and the commands take them.
"""

import gin

from mixture_agents.bandits.models import sub_agents


@gin.configurable(module="mixture_agents")
def BlendedSubAgent(
    name: str | None = None, alpha: float = sub_agents.Blend.alpha
) -> sub_agents.Blend:
    """Mixes the other sub-agents' predictions, so that it can beat the best of them.

    The weights are a non-negative least-squares fit to rows that they had not yet learnt.

    Args:
      name: Its name in reports.
      alpha: How far it explores, in standard deviations.

    Returns:
      Its settings. List the function itself, or a partial of it, in a `Bandit`'s `sub_agents`.

    Raises:
      ValueError: `alpha` is negative.

    Example:
      >>> import mixture_agents as ma
      >>> parts = [ma.PooledLinearBanditAgent, ma.BoostedTreesBanditAgent, ma.BlendedSubAgent]
      >>> ma.Bandit(["a", "b"], sub_agents=parts).arms
      ['a', 'b']
    """
    return sub_agents.Blend(name=name, alpha=alpha)


@gin.configurable(module="mixture_agents")
def HashedSubAgent(
    name: str | None = None, alpha: float = sub_agents.Hashed.alpha
) -> sub_agents.Hashed:
    """Adds the effects of hashed ids, words, tags and wide tables' columns to the blend.

    It takes 8 MB, however many of those there are. Until there are any, it rests.

    Args:
      name: Its name in reports.
      alpha: How far it explores, in standard deviations.

    Returns:
      Its settings. List the function itself, or a partial of it, in a `Bandit`'s `sub_agents`.

    Raises:
      ValueError: `alpha` is negative.

    Example:
      >>> import mixture_agents as ma
      >>> ma.Bandit(["a", "b"], sub_agents=[ma.ContextFreeBanditAgent, ma.HashedSubAgent]).arms
      ['a', 'b']
    """
    return sub_agents.Hashed(name=name, alpha=alpha)
