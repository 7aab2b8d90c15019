"""Tries each form of operator on this machine's compiler and Coral, and applies the findings to later builds."""
