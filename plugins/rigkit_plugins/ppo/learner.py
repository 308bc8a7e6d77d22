"""Stable-Baselines3's PPO, set up for small networks on a CPU, and its policy as a plain function."""

import warnings

import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage
from torch import Tensor, nn

from rigkit.kit.training import get_device
from rigkit_plugins.ppo.network import FeatureExtractor
from rigkit_plugins.ppo.settings import AgentSettings


def keep_channels_last(environments: VecEnv) -> VecEnv:
    """Wrap `environments` so that images are not transposed, since convolutions are fastest with channels last."""
    return VecTransposeImage(environments, skip=True)


def create_model(settings: AgentSettings, environments: VecEnv, seed: int) -> PPO:
    """Return an untrained PPO model with the network and hyperparameters of `settings`."""
    training = settings.training
    with warnings.catch_warnings(action="ignore"):  # About a small network on a GPU, and an uneven batch size.
        model = PPO(
            "MultiInputPolicy",
            keep_channels_last(environments),
            learning_rate=LinearSchedule(training.learning_rate, 0.0, 1.0),
            n_steps=training.horizon,
            batch_size=training.batch,
            n_epochs=training.epochs,
            gamma=training.discount,
            gae_lambda=training.trace,
            ent_coef=training.entropy,
            seed=seed % 2**32,
            device=get_device(),
            policy_kwargs={
                "features_extractor_class": FeatureExtractor,
                "features_extractor_kwargs": {"settings": settings},
                "net_arch": settings.network.hidden,
                "normalize_images": False,
                "optimizer_kwargs": {"eps": 1e-5, "fused": True},
            },
        )
    # Convert after construction, since orthogonal initialization fails on this memory format.
    model.policy.to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
    torch.distributions.Distribution.set_default_validate_args(False)
    return model


class ExportedActor(nn.Module):
    """Maps the inputs of `policy`, in the order of `example_inputs`, to the action's scores or its mean."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__()
        assert isinstance(policy.features_extractor, FeatureExtractor)
        assert isinstance(policy.observation_space, spaces.Dict)
        self.senses = policy.features_extractor
        self.head = nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net)
        boxes = {name: box for name, box in policy.observation_space.items() if isinstance(box, spaces.Box)}
        self.example_inputs = {name: torch.from_numpy(boxes[name].low[None] * 0) for name in self.senses.input_names}

    def forward(self, *inputs: Tensor) -> Tensor:
        observation = {name: tensor.float() for name, tensor in zip(self.senses.input_names, inputs, strict=True)}
        action: Tensor = self.head(self.senses(observation))
        return action
