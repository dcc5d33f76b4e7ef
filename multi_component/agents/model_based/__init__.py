"""Agents that learn a model of the environment: MBPO and PETS."""
