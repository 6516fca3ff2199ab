"""The names of the policies, and their adapters."""

from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C
from stable_baselines3.common.policies import BasePolicy

from sb3_reinforce.integrations.private_api import has_hooks, unwrap_compiled
from sb3_reinforce.policies.adapter import ActorCriticAdapter, collect_methods, find_overrides
from sb3_reinforce.policies.attention import AttentionPolicy
from sb3_reinforce.policies.attention_adapter import AttentionAdapter
from sb3_reinforce.policies.items import ItemPolicy
from sb3_reinforce.policies.linear import LinearPolicy
from sb3_reinforce.policies.pointer import PointerPolicy
from sb3_reinforce.policies.protocol import PolicyAdapter
from sb3_reinforce.policies.recurrent import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy

POLICY_ALIASES: dict[str, type[BasePolicy]] = {
    **A2C.policy_aliases,
    **{policy.__name__: policy for policy in (MlpLstmPolicy, CnnLstmPolicy, MultiInputLstmPolicy)},
    **{f"Maskable{name}": policy for name, policy in MaskablePPO.policy_aliases.items()},
    "LinearPolicy": LinearPolicy,
    "PointerPolicy": PointerPolicy,
    "AttentionPolicy": AttentionPolicy,
}
ATTENTION_METHODS = collect_methods(("forward", "evaluate_actions"), [AttentionPolicy])


def make_adapter(policy: BasePolicy) -> PolicyAdapter:
    """Return the adapter that runs `policy` as it would run itself."""
    module = unwrap_compiled(policy)
    if isinstance(module, AttentionPolicy) and not (
        find_overrides(module, ATTENTION_METHODS) or has_hooks(module)
    ):
        return AttentionAdapter(module)
    return ActorCriticAdapter(policy)


def get_policy_name(policy_class: type) -> str:
    """Return the key of `policy_class` in `POLICY_ALIASES`, or "" for a custom class."""
    return next((name for name, known in POLICY_ALIASES.items() if known is policy_class), "")


def get_maskable_class(policy_class: type[BasePolicy]) -> type[BasePolicy]:
    """Return sb3-contrib's maskable counterpart of one of SB3's policies, or else `policy_class`."""
    return POLICY_ALIASES.get(f"Maskable{get_policy_name(policy_class)}", policy_class)


def requires_masks(policy_class: type) -> bool:
    maskable_class = POLICY_ALIASES["MaskableMlpPolicy"]
    return issubclass(policy_class, maskable_class) and not issubclass(policy_class, ItemPolicy)
