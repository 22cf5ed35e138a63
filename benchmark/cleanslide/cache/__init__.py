"""The content-addressed cache, which every stage uses and which is also how a run resumes."""
