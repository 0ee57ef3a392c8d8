"""Builds cases inside the framework's interpreter, which may be any Python from 3.8 on and need not have shapeguard.

The rest of shapeguard, the host, starts it as a child process and imports only `protocol`. The probe imports nothing
of the host, and needs only the standard library and what the framework brings.
"""
