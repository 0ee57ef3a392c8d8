"""Shrinks a config to a small one that shows the same change between the same revisions.

It first extracts the changed layer and replaces its sources with inputs, adding layers from upstream until a draft
shows the change. It then removes layers and options for as long as the draft still does. Every draft that is kept has
been built on both sides.
"""
