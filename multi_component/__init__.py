"""Decides when things train. The names listed here are the public interface."""

from multi_component import keras_version, lazy

keras_version.select_keras_2()

__getattr__, __dir__, __all__ = lazy.exports(
    __name__,
    {
        "schedule": ["TrainingDefinition", "TFTrainingScheduler"],
        "agent": ["MultiComponentAgent", "Component", "TRAIN_ARGSPEC_COMPONENT_ID"],
        "feeds": ["Sample", "Consume"],
        "trainer": ["MultiComponentAgentTrainer"],
        "annealing": ["AnnealedValue"],
        "policies.policy": ["ComponentPolicy"],
        "agents.ppo": ["ComponentPpoAgent"],
        "agents.sac": ["ComponentSacAgent"],
        "agents.rewards": ["ComponentRewards"],
        "agents.optimizers": ["component_optimizer"],
        "environments.gymnasium_adapter": ["GymnasiumEnvironment"],
        "environments.in_graph": ["InGraphEnvironment"],
        "environments.classic_control": ["InGraphCartPole", "InGraphPendulum"],
    },
)
