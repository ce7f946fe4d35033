"""Pure turns: state and messages in, records and effects out. No I/O, clock or randomness."""
