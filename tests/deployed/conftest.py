from tests.deployed.serving import folder, served

__all__ = ["folder", "served"]
