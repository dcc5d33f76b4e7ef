"""The experiment that trains one agent on episodes. It knows no algorithm."""
