"""The programming-by-example part of SyGuS-IF, as a grammar."""
