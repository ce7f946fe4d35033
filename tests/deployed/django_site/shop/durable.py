from ripresa import App, open_project

app = App()
rt = open_project(app=app, serve=False).on_demand()
