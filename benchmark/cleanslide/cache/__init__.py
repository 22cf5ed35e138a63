"""The content-addressed cache. Every stage stores its output here, which is also how a run resumes."""
