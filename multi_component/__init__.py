"""Decides when things train. The names listed here are the public interface."""

from multi_component import keras_version, lazy

keras_version.select_keras_2()

__getattr__, __dir__, __all__ = lazy.exports(
    __name__,
    {
        "schedule": ["TrainingDefinition", "TFTrainingScheduler"],
        "agent": ["MultiComponentAgent", "Component", "TRAIN_ARGSPEC_COMPONENT_ID"],
        "feeds": ["Sample", "Consume", "Everything"],
        "trainer": ["MultiComponentAgentTrainer"],
        "annealing": ["AnnealedValue"],
        "policies.policy": ["ComponentPolicy"],
        "agents.ppo": ["ComponentPpoAgent"],
        "agents.sac": ["ComponentSacAgent"],
        "agents.model_based.ensemble": ["DynamicsEnsemble"],
        "agents.model_based.fitting": ["DynamicsTrainer"],
        "agents.model_based.environment": ["DynamicsEnvironment"],
        "agents.model_based.planning": ["PlanningPolicy"],
        "agents.model_based.mbpo": ["ComponentMbpoAgent"],
        "agents.model_based.pets": ["ComponentPetsAgent"],
        "agents.rewards": ["ComponentRewards"],
        "agents.optimizers": ["component_optimizer"],
        "environments.gymnasium_adapter": ["GymnasiumEnvironment"],
        "environments.in_graph": ["InGraphEnvironment"],
        "environments.classic_control": ["InGraphCartPole", "InGraphPendulum"],
    },
)
