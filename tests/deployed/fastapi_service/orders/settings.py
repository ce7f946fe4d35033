from pydantic import SecretStr
from pydantic_settings import BaseSettings

PAYMENT_WINDOW = "3d"


class Settings(BaseSettings):
    database_url: str
    gateway_url: str
    gateway_key: SecretStr


settings = Settings()
