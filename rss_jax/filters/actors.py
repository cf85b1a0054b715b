"""Controllers from elsewhere, each with its own view of the world's observation."""

import importlib
import pathlib
from typing import Any

import jax
import numpy as np
from flax import struct
from jax import Array

from rss_jax.errors import InputError
from rss_jax.filters.shield import Actor
from rss_jax.learners.policy import Policy
from rss_jax.tasks.task import Task


class Viewer(struct.PyTreeNode):
    """A policy that picks its own terms, in its own order, from the observation of another task."""

    policy: Policy
    columns: tuple[int, ...] = struct.field(pytree_node=False)

    @staticmethod
    def of(policy: Policy, world: Task) -> Viewer:
        if missing := unseen_terms(policy, world):
            raise InputError(f"The policy observes {', '.join(missing)}, which {world.spec.task_id} does not give.")
        sizes = world.observation_layout
        starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
        return Viewer(policy, tuple(starts[name] + i for name, size in policy.info.terms for i in range(size)))

    @property
    def action_size(self) -> int:
        return self.policy.info.networks.actions

    def seen(self, observation: Array) -> Array:
        leading = self.columns == tuple(range(len(self.columns)))
        return observation[..., : len(self.columns)] if leading else observation[..., np.array(self.columns)]

    def __call__(self, observation: Array) -> Array:
        return self.policy(self.seen(observation))


def unseen_terms(policy: Policy, world: Task) -> list[str]:
    return [name for name, size in policy.info.terms if world.observation_layout.get(name) != size]


def require_same_robot(ours: Task, theirs: Task) -> None:
    for name in "robot", "action_size", "action_map", "period":
        if (a := getattr(ours.system, name)) != (b := getattr(theirs.system, name)):
            raise InputError(
                f"{ours.spec.task_id} and {theirs.spec.task_id} differ in {name.replace('_', ' ')} ({a} and {b}), "
                "so a controller of one cannot drive the other."
            )


def check_actor(name: str, actor: Actor, world: Task) -> None:
    observations = jax.ShapeDtypeStruct((3, sum(world.observation_layout.values())), np.float32)
    wanted = f"{name} must be a JAX function from [worlds, {observations.shape[1]}] to [worlds, {world.action_size}]"
    try:
        shape = jax.eval_shape(actor, observations).shape
    except Exception as error:  # it is the user's code
        raise InputError(
            f"{wanted}, but it raised {type(error).__name__}: {str(error).partition(chr(10))[0]}"
        ) from None
    if shape != (3, world.action_size):
        raise InputError(f"{wanted}, but for 3 worlds it gave {list(shape)}.")


def imported_actor(name: str) -> Actor:
    """The JAX function that `module:function` names."""
    module, _, function = name.partition(":")
    try:
        return getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be imported: {error}.") from None


def onnx_actor(path: pathlib.Path, world: Task) -> Actor:
    """A graph with one input, the observation [batch, size], whose first output is the action."""
    try:
        import onnxruntime
    except ImportError:
        raise InputError("An ONNX controller needs onnxruntime: pip install onnxruntime.") from None
    try:
        session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"{path} cannot be read as ONNX: {error}") from None

    inputs, output = session.get_inputs(), session.get_outputs()[0]
    found = [(port.type, port.shape[1:]) for port in (*inputs, output)]
    wanted = [("tensor(float)", [size]) for size in (sum(world.observation_layout.values()), world.action_size)]
    if found != wanted or (isinstance(inputs[0].shape[0], int) and inputs[0].shape[0] != 1):
        shapes = ", ".join(f"{port.type} {port.shape}" for port in (*inputs, output))
        raise InputError(
            f"{path} must map float32 [batch, {wanted[0][1][0]}] to [batch, {world.action_size}], with any batch or "
            f"a batch of 1, to drive {world.spec.task_id}. It has {shapes}."
        )

    def run(observation: Any) -> np.ndarray:
        parts = np.split(np.asarray(observation), len(observation) if inputs[0].shape[0] == 1 else 1)
        return np.concatenate([session.run([output.name], {inputs[0].name: part})[0] for part in parts])

    return lambda seen: jax.pure_callback(run, jax.ShapeDtypeStruct((len(seen), world.action_size), np.float32), seen)
