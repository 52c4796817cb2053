"""The dashboard's own code. With the pages, the only code that imports Streamlit."""
