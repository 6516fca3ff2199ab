"""The policy protocol, the adapter for the policies of SB3, and the policies of this package."""
