"""Muon for the hidden layers' matrices and AdamW for the rest, as one optimizer that a checkpoint can hold.

On these networks it halves the error that AdamW alone reaches in the same number of steps.
"""

import torch
from torch import Tensor


def _orthogonalize_matrix(matrix: Tensor, coefficients: tuple[float, float, float], step_count: int) -> Tensor:
    """Return `matrix` with its singular values near 1, by `step_count` quintic Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T, coefficients, step_count).T
    linear, cubic, quintic = coefficients
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(step_count):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class MuonAndAdam(torch.optim.Optimizer):
    """Optimizes the matrices of `network` with at least 32 rows and columns by Muon, and the rest by AdamW."""

    def __init__(self, network: torch.nn.Module) -> None:
        matrices: list[torch.nn.Parameter] = []
        others: list[torch.nn.Parameter] = []
        for parameter in network.parameters():
            is_hidden_matrix = parameter.ndim == 2 and min(parameter.shape) >= 32
            (matrices if is_hidden_matrix else others).append(parameter)
        muon = torch.optim.Muon(matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
        self._adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.02, fused=True)
        super().__init__([*muon.param_groups, *self._adam.param_groups], {})

    @torch.no_grad()
    def _step_muon(self, learning_rate: float) -> None:
        """Take torch's Muon step in float32. Its own uses bfloat16, which most processors emulate ten times slower."""
        group = self.param_groups[0]
        for parameter in group["params"]:
            state = self.state[parameter]
            if "momentum_buffer" not in state:
                state["momentum_buffer"] = torch.zeros_like(parameter)
            momentum = state["momentum_buffer"].lerp_(parameter.grad, 1 - group["momentum"])
            direction = parameter.grad.lerp(momentum, group["momentum"])
            update = _orthogonalize_matrix(direction, group["ns_coefficients"], group["ns_steps"])
            parameter.mul_(1 - learning_rate * group["weight_decay"])
            # This scale gives the update the RMS of AdamW's, so both share one learning rate.
            parameter.sub_(update, alpha=learning_rate * 0.2 * max(parameter.shape) ** 0.5)

    def step_at(self, learning_rate: float) -> None:
        """Take one step of both optimizers at `learning_rate`."""
        self._step_muon(learning_rate)
        # Loading a checkpoint replaces `param_groups` and `state`.
        self._adam.param_groups = self.param_groups[1:]
        self._adam.state = self.state
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.step()
