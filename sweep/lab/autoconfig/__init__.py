"""Importing the results and the knowledge of winml-cli's autoconfig tool."""
