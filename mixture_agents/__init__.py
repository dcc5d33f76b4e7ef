"""Decides who acts. The names listed here are the public interface."""

from multi_component import lazy

__getattr__, __dir__, __all__ = lazy.exports(
    __name__,
    {
        "bandits.bandit": ["Bandit"],
        "api.training": ["train"],
        "api.loading": ["load"],
        "mixture.tf.policy": ["MixturePolicy", "MIXTURE_AGENT_ID", "SUBPOLICY_INFO"],
        "mixture.tf.agent": ["MixtureAgent", "StaticMixtureAgent"],
        "mixture.tf.exp3": ["Exp3MixtureAgent", "Exp3MixtureVariableCollection"],
        "mixture.tf.adaptive": ["AdaptiveMixtureAgent"],
        "mixture.tf.predictive": ["PredictiveMixtureAgent"],
        "portfolio.agent": ["PortfolioAgent"],
        "bandits.tf.agents": [
            "ContextFreeBanditAgent",
            "PooledLinearBanditAgent",
            "BoostedTreesBanditAgent",
            "KernelBanditAgent",
        ],
        "bandits.stacked": ["BlendedSubAgent", "HashedSubAgent"],
        "bandits.tf.ridge_agent": ["RidgeBanditAgent"],
        "self_play.policy": ["SelfPlayPolicy"],
        "self_play.openspiel_policy": ["load_openspiel_policy"],
    },
)
