from ripresa import App

from .settings import settings

app = App()
app.secret(settings.gateway_key.get_secret_value())
