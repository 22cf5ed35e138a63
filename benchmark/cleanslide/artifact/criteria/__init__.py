"""Decides whether one arm is confirmed as better than another, by criteria that were fixed beforehand."""
