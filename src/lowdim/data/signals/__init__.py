"""Recordings of several channels: audio, EDF, and tables or arrays with one sample to a row."""
