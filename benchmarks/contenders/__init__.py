"""The code that is timed.

A contender is a generator that takes a `Job`. It sets up, untimed, yields the function to time,
and then tidies up. It imports its libraries itself, so that a process holds no others.
"""
